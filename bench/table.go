package bench

import (
	"fmt"
	"strings"
)

// table sets out results, indexed by incident and then by contender, in Markdown.
func table(contenders []contender, results [][]result) string {
	var b strings.Builder
	row := func(incident, figure, goal string, cell func(c int) string) {
		fmt.Fprintf(&b, "| %s | %s | %s |", incident, figure, goal)
		for c := range contenders {
			fmt.Fprintf(&b, " %s |", cell(c))
		}
		b.WriteByte('\n')
	}
	row("Incident", "Figure", "Target", func(c int) string { return contenders[c].name })
	row("---", "---", "---", func(int) string { return "---:" })
	for i, in := range incidents {
		name := in.name
		for n, t := range results[i][0].targets {
			row(name, t.name, t.goal(), func(c int) string {
				got := results[i][c].targets[n]
				if got.met() {
					return got.format(got.figure) + " ✓"
				}
				return got.format(got.figure)
			})
			name = ""
		}
	}
	row("**Incidents won**", "every target met", "", func(c int) string {
		won := 0
		for _, byContender := range results {
			if byContender[c].won() {
				won++
			}
		}
		return fmt.Sprintf("**%d of %d**", won, len(results))
	})
	return b.String()
}
