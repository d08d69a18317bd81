package bench

import (
	"fmt"
	"math"
	"strconv"
)

// A target is a measured figure and the bound that it must keep to.
type target struct {
	name, unit    string
	figure, bound float64
	floor         bool // the bound is a minimum
}

func atMost(name string, figure, bound float64, unit string) target {
	return target{name: name, unit: unit, figure: figure, bound: bound}
}

func atLeast(name string, figure, bound float64, unit string) target {
	return target{name: name, unit: unit, figure: figure, bound: bound, floor: true}
}

func (t target) met() bool {
	if t.floor {
		return t.figure >= t.bound
	}
	return t.figure <= t.bound
}

func (t target) goal() string {
	if t.floor {
		return "≥ " + t.format(t.bound)
	}
	return "≤ " + t.format(t.bound)
}

func (t target) format(v float64) string {
	switch {
	case math.IsInf(v, 1):
		return "never"
	case v >= 100:
		return fmt.Sprintf("%.0f%s", v, t.unit)
	default:
		return strconv.FormatFloat(v, 'g', 3, 64) + t.unit
	}
}

func (t target) String() string {
	return fmt.Sprintf("%s: %s (target %s)", t.name, t.format(t.figure), t.goal())
}
