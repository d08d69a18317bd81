package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	runs      = flag.Int("runs", 3, "take each figure as the median of this many runs")
	sweep     = flag.Bool("sweep", false, "run TestSweep")
	showTable = flag.Bool("table", false, "run TestTable")
	svgPath   = flag.String("svg", "", "with -table, draw the herd in this `file`")
	timeline  = flag.Bool("timeline", false, "log the first run of each of respite's incidents, second by second")
)

var contenders = append([]contender{subject}, peers...)

func TestTargets(t *testing.T) {
	for _, in := range incidents {
		t.Run(in.name, func(t *testing.T) { checkTargets(t, in, in.base) })
	}
}

func TestSweep(t *testing.T) {
	if !*sweep {
		t.Skip("needs -sweep")
	}
	for _, in := range incidents {
		t.Run(in.name, func(t *testing.T) {
			for _, v := range in.base.variants() {
				t.Run(v.name, func(t *testing.T) { checkTargets(t, in, v.params) })
			}
		})
	}
}

func checkTargets(t *testing.T, in incident, p params) {
	t.Parallel()
	require.Positive(t, *runs, "-runs")
	r := in.measure(t, subject, p, *runs)
	if *timeline {
		t.Log(r.first.trace())
	}
	for _, target := range r.targets {
		if target.met() {
			t.Log(target)
		} else {
			t.Error("MISSED", target)
		}
	}
}

func TestTable(t *testing.T) {
	if !*showTable {
		t.Skip("needs -table")
	}
	require.Positive(t, *runs, "-runs")
	results := make([][]result, len(incidents))
	for i, in := range incidents {
		for _, c := range contenders {
			results[i] = append(results[i], in.measure(t, c, in.base, *runs))
		}
	}
	fmt.Print(table(contenders, results))
	if *svgPath != "" {
		herd := slices.IndexFunc(incidents, func(in incident) bool { return in.name == "herd" })
		assert.NoError(t, os.WriteFile(*svgPath, []byte(herdChart(contenders, results[herd])), 0o644))
	}
}
