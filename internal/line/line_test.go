package line_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/respite/respite/internal/line"
)

func TestSeniorityAndWaking(t *testing.T) {
	var outer, inner line.Line
	first, second, third := line.NewWaiter(1), line.NewWaiter(2), line.NewWaiter(3)
	assert.False(t, outer.Blocks(nil))
	for _, w := range []*line.Waiter{third, first, second} {
		w.Stand(0, &outer)
	}
	assert.Equal(t, []bool{true, false, true}, []bool{outer.Blocks(nil), outer.Blocks(first), outer.Blocks(second)})

	first.Pass(0, &outer)
	first.Stand(1, &inner)
	assert.Equal(t, []int{3, 1}, []int{outer.Len(), inner.Len()}, "it keeps its place")

	first.LeaveFrom(0)
	assert.Equal(t, []int{2, 0}, []int{outer.Len(), inner.Len()})
	assert.Equal(t, []int{1, 0}, []int{len(second.Woken), len(third.Woken)})

	third.Pass(0, &inner)
	assert.Equal(t, 1, outer.Len(), "its gate has another line now")
}
