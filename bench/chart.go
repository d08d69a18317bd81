package bench

import (
	"fmt"
	"strings"
)

// The colours are mid-tones on no background, to suit light and dark pages.
const (
	inkColour    = "#7a838e"
	servedColour = "#2f8fdd"
	failedColour = "#e8762c"

	chartWidth  = 930
	headHeight  = 88
	rowHeight   = 114
	panelHeight = 78
	panelLeft   = 225
	panelGap    = 24
	secondWidth = 5
	chartTop    = 3 // times the capacity; taller bars are cut off
)

type chart struct{ strings.Builder }

// herdChart draws each contender's first run of a herd, all on one scale.
func herdChart(contenders []contender, results []result) string {
	var c chart
	height := headHeight + rowHeight*len(results) + 4
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="-12 -4 %[1]d %[2]d" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="%s">`+"\n",
		chartWidth, height, inkColour)
	p := results[0].first.params
	title := fmt.Sprintf("Calls a second reaching the upstream, as %.0f jobs start into a %.0f-minute outage", p.jobs, p.duration.Minutes())
	fmt.Fprintf(&c, "<title>%s</title>\n", title)
	c.text(0, 18, `font-size="15" font-weight="bold"`, title)
	c.text(0, 40, `fill="`+servedColour+`"`, "■ served")
	c.text(70, 40, `fill="`+failedColour+`"`, "■ failed")
	c.text(panelLeft, 40, "", fmt.Sprintf("Bars are cut off at %.0f. They show one run; the figures are medians.", chartTop*p.capacity))

	const startSpan, before, returnSpan = 25, 10, 90 // seconds
	const returnLeft = panelLeft + startSpan*secondWidth + panelGap
	const right = returnLeft + returnSpan*secondWidth
	c.text(panelLeft, headHeight-20, `font-weight="bold"`, "The jobs start")
	c.text(returnLeft+before*secondWidth, headHeight-20, `font-weight="bold"`, "The upstream returns")
	for i, r := range results {
		top := float64(headHeight + i*rowHeight)
		line := r.first.timeline()
		c.text(0, top+14, `font-size="14" font-weight="bold"`, contenders[i].name)
		for n, t := range r.targets {
			c.text(0, top+32+14*float64(n), `font-size="11"`, t.name+": "+t.format(t.figure))
		}
		c.panel(panelLeft, top, line, 0, 0, startSpan, p.capacity)
		c.panel(returnLeft, top, line, int(p.duration.Seconds()), -before, returnSpan-before, p.capacity)
		for _, l := range []struct {
			name, dash string
			load       float64
		}{{"capacity", "1 3", 1}, {"collapse", "5 3", collapseLoad}} {
			y := top + panelHeight*(1-l.load/chartTop)
			fmt.Fprintf(&c, `<path d="M%d %.1fH%d" stroke="%s" stroke-dasharray="%s"/>`+"\n", returnLeft, y, right, inkColour, l.dash)
			c.text(right+5, y+4, `font-size="11"`, fmt.Sprintf("%s %.0f", l.name, l.load*p.capacity))
		}
	}
	return c.String() + "</svg>\n"
}

// panel draws the seconds from origin+from up to origin+to.
func (c *chart) panel(left, top float64, line []second, origin, from, to int, capacity float64) {
	floor := top + panelHeight
	height := func(calls int) float64 { return panelHeight * min(1, float64(calls)/(chartTop*capacity)) }
	var failed, served strings.Builder
	peak := 0
	for t := from; t < to; t++ {
		x := left + float64(t-from)*secondWidth
		if t%20 == 0 {
			c.text(x, floor+13, `font-size="10"`, fmt.Sprintf("%d s", t))
		}
		if origin+t >= len(line) {
			continue
		}
		sec := line[origin+t]
		peak = max(peak, sec.reached())
		const bar = "M%.0f %.1fh%dv%.1fh-%[3]dz"
		if h := height(sec.reached()) - height(sec.ok); h > 0 {
			fmt.Fprintf(&failed, bar, x, floor-height(sec.ok), secondWidth-1, -h)
		}
		if sec.ok > 0 {
			fmt.Fprintf(&served, bar, x, floor, secondWidth-1, -height(sec.ok))
		}
	}
	width := float64(to-from) * secondWidth
	fmt.Fprintf(c, `<path d="%s" fill="%s"/><path d="%s" fill="%s"/>`+"\n", &failed, failedColour, &served, servedColour)
	fmt.Fprintf(c, `<path d="M%.0f %.1fh%.0f" stroke="%s"/>`+"\n", left, floor+0.5, width, inkColour)
	c.text(left+width, top-2, `font-size="10" text-anchor="end"`, fmt.Sprintf("peak %d", peak))
}

func (c *chart) text(x, y float64, attributes, s string) {
	fmt.Fprintf(c, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y, attributes, s)
}
