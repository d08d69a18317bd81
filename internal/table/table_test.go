package table_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite/internal/table"
)

type value struct{ until time.Time }

func (v *value) Until() time.Time { return v.until }

func at(second int64) time.Time { return time.Unix(second, 0) }

func TestEvictsWhatMattersLeast(t *testing.T) {
	var evicted []string
	tab := table.New[string, *value](3, func(key string) { evicted = append(evicted, key) })
	for i, key := range []string{"a", "b", "c"} {
		tab.Add(key, &value{at(int64(i))})
	}
	tab.Get("a").until = table.Pinned
	tab.Add("d", &value{at(9)})
	assert.Equal(t, []string{"b"}, evicted)

	tab.Get("a").until = at(0)
	tab.Review("a")
	tab.Add("e", &value{at(9)})
	assert.Equal(t, []string{"b", "a"}, evicted)
	assert.Nil(t, tab.Get("a"))

	tab.Expire(at(5))
	assert.Equal(t, []string{"b", "a", "c"}, evicted)
}

func TestPinnedValuesOverflow(t *testing.T) {
	tab := table.New[int, *value](2, func(int) {})
	for key := range 4 {
		tab.Add(key, &value{table.Pinned})
	}
	assert.Len(t, slices.Collect(tab.Values()), 4)

	for key := range 4 {
		tab.Get(key).until = at(0)
		tab.Review(key)
	}
	tab.Add(4, &value{})
	assert.Len(t, slices.Collect(tab.Values()), 2)
}
