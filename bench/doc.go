// Package bench measures respite beside five other retrying clients.
//
// It replays twelve incidents against a modelled upstream on the virtual clock
// of testing/synctest, and times the cost of a call on the real one.
//
//	go test -run Targets -v                    # respite against its targets
//	go test -run Targets/quota -v -timeline    # the same, second by second
//	go test -run Sweep -sweep                  # at other sizes and path shapes
//	go test -run Table -table -svg herd.svg    # beside the peers
//	go test -run '^$' -bench .                 # overhead
package bench
