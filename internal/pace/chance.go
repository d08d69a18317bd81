package pace

const (
	// chanceMemory is how many of the latest calls the estimate rests on.
	chanceMemory = 1000
	// flukes is how many refusals prove nothing.
	flukes    = 2
	maxChance = 0.7

	// A refusal at a rate that has been delivered before is innocent. Two within
	// about innocentMemory calls show that slowing down is no cure.
	innocentProof, innocentMemory = 1.5, 40
	// badLuck is the share then assumed, with the weight of luckCalls calls. It is
	// generous, because cutting on would end at the floor.
	badLuck, luckCalls = 0.35, 35
)

// A chance estimates the share of calls that are refused at any rate.
type chance struct {
	delivered, refused float64
	innocent           float64
}

func (c *chance) share() float64 {
	return min(max(c.refused-flukes, 0)/(c.refused+c.delivered+1), maxChance)
}

// blame takes in a run of calls that raised no alarm.
func (c *chance) blame(run tally) {
	fade := min(chanceMemory/(c.delivered+c.refused+1), 1)
	c.delivered = c.delivered*fade + run.delivered
	c.refused = c.refused*fade + run.refused
	c.innocent = max(c.innocent-run.delivered/innocentMemory, 0)
}

// assume replaces the estimate with one that is soon outweighed.
func (c *chance) assume(share float64) {
	*c = chance{delivered: (1 - share) * luckCalls, refused: share*luckCalls + flukes}
}

// excuse takes in an innocent refusal, and reports whether that raised the estimate.
func (c *chance) excuse() bool {
	if c.innocent++; c.innocent < innocentProof || c.share() >= badLuck*2/3 {
		return false
	}
	c.assume(badLuck)
	return true
}
