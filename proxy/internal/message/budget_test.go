package message

import (
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestAShareThatIsOverdrawnTakesNothingFromTheOthers(t *testing.T) {
	node := NewMemoryBudget(400)
	greedy := node.Share(100)
	other := node.Share(100)
	greedy.Charge(60)
	greedy.Charge(940)
	Equal(t, "the overdrawn share can take more", greedy.Take(1), false)
	Equal(t, "another can take all of its own", other.Take(100), true)
	Equal(t, "what is in use", node.Used(), 1100)
	greedy.Charge(-1000)
	other.Charge(-100)
	Equal(t, "what is in use afterwards", node.Used(), 0)
}
