package bench

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// worldsMet returns the table of worlds met, by family, by group and in all.
func (r results) worldsMet() string {
	head := []string{fmt.Sprintf("Worlds met, of %d", r.worlds)}
	for _, c := range r.clients {
		head = append(head, c.name)
	}
	rows := [][]string{head}
	addRow := func(name string, families ...family) {
		row := []string{name}
		for _, c := range r.clients {
			row = append(row, strconv.Itoa(r.met(c, families...)))
		}
		rows = append(rows, row)
	}
	addTotal := func(name string, families []family) {
		addRow(fmt.Sprintf("**%s**, of %d", name, r.worlds*len(families)), families...)
	}
	for _, g := range r.groups {
		addTotal(g.name, g.families)
		for _, f := range g.families {
			addRow(f.name, f)
		}
	}
	addTotal("All", r.families())
	return markdown(rows)
}

// misses returns a line for each world of the families that the client missed.
func (r results) misses(c client, families ...family) string {
	var b strings.Builder
	for _, o := range r.of(c, families...) {
		if !o.met() {
			fmt.Fprintln(&b, o)
		}
	}
	return b.String()
}

// markdown returns a table whose columns also line up as text. The first row is its head.
func markdown(rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	var b strings.Builder
	for n, row := range rows {
		for i, text := range row {
			fmt.Fprintf(&b, "| %-*s ", widths[i], text)
		}
		b.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				b.WriteString("|" + strings.Repeat("-", width+2))
			}
			b.WriteString("|\n")
		}
	}
	return b.String()
}
