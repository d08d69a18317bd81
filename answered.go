package respite

import (
	"hash/maphash"
	"sync/atomic"
)

// answeredHosts holds the hashes of hosts that have answered. A collision only
// makes it forget one.
type answeredHosts [256]atomic.Uint64

var hostSeed = maphash.MakeSeed()

func (c *call) hostSlot() (slot *atomic.Uint64, hash uint64) {
	hash = maphash.String(hostSeed, c.req.URL.Host)
	return &c.transport.answered[hash%uint64(len(c.transport.answered))], hash
}

func (c *call) noteAnswer() {
	if slot, hash := c.hostSlot(); c.last.Response != nil && slot.Load() != hash {
		slot.Store(hash)
	}
}

// originAnswered reports whether the call's host has ever answered.
func (c *call) originAnswered() bool {
	slot, hash := c.hostSlot()
	return slot.Load() == hash
}
