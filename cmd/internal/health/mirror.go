package health

import (
	"cmp"
	"fmt"
	"time"

	"rouse/internal/model/machine"
)

// behindShown is how long a mirror may be catching up before that is a problem.
const behindShown = time.Minute

// Mirror says where a primary's mirror is and how far behind, or returns "" for a volume with one copy.
func Mirror(v machine.Volume, now time.Time) string {
	m := v.Mirroring
	switch {
	case !v.IsMirrored():
		return ""
	case v.IsSecondary():
		return fmt.Sprintf("this is a mirror, of %s on %s", m.Primary.ID, m.Primary.Node)
	case m.Mirror.ID == "":
		return "none yet"
	}
	text := fmt.Sprintf("%s on %s, ", m.Mirror.ID, m.Mirror.Node)
	switch {
	case !m.InSync:
		return text + fmt.Sprintf("out of sync for %s, by up to %d MB", behindFor(m, now), m.BehindMB)
	case m.Witness.ID == "":
		return text + "in sync, with no witness"
	}
	return text + "in sync, witnessed by " + m.Witness.Node
}

func behindFor(m machine.Mirroring, now time.Time) time.Duration {
	return max(now.Sub(cmp.Or(m.BehindSince, now)), 0).Round(time.Second)
}

// mirrorProblem is empty unless one copy of a volume needs attention.
func mirrorProblem(v machine.Volume, now time.Time) string {
	m := v.Mirroring
	switch {
	case m.Damage != "":
		return fmt.Sprintf("volume %s is damaged: %s", v.ID, m.Damage)
	case m.Problem != "":
		return fmt.Sprintf("volume %s: %s", v.ID, m.Problem)
	case behindFor(m, now) > behindShown:
		return fmt.Sprintf("volume %s has had only one good copy for %s", v.ID, behindFor(m, now))
	}
	return ""
}
