package faultrun

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// The kinds of Violation.
const (
	doubleGrant  = "double grant"
	fallingFence = "falling fence"
	lostUpdate   = "lost update"
	lostLease    = "lost lease"
)

// Violation is a stretch of one name's history that no correct lock could give.
type Violation struct {
	Kind, Name string
	// At is the last moment up to which the history makes sense, from the start
	// of the run.
	At time.Duration
	// During is the fault that had struck last.
	During string
}

func (v Violation) String() string {
	return fmt.Sprintf("%s on %s at %v, during %s", v.Kind, v.Name, v.At.Round(time.Millisecond), v.During)
}

// window is how many holds are checked together, since Porcupine's memory grows
// with the square of that. Windows overlap by half. Any subset of a correct
// history is correct under both models, so a cut causes no false alarm.
const window = 1024

func check(named map[string][]hold) []Violation {
	var violations []Violation
	for _, name := range slices.Sorted(maps.Keys(named)) {
		holds := named[name]
		for start := 0; start == 0 || start+window/2 < len(holds); start += window / 2 {
			for _, v := range checkWindow(holds[start:min(start+window, len(holds))]) {
				if v.Name = name; !slices.Contains(violations, v) {
					violations = append(violations, v)
				}
			}
		}
	}
	return violations
}

func checkWindow(holds []hold) (violations []Violation) {
	if locking := lockOperations(holds); !porcupine.CheckOperations(lockModel(true), locking) {
		kind, model := fallingFence, lockModel(true)
		if !porcupine.CheckOperations(lockModel(false), locking) {
			kind, model = doubleGrant, lockModel(false)
		}
		violations = append(violations, Violation{Kind: kind, At: soundUntil(model, locking)})
	}
	if writing := writeOperations(holds); !porcupine.CheckOperations(counterModel, writing) {
		violations = append(violations, Violation{Kind: lostUpdate, At: soundUntil(counterModel, writing)})
	}
	return violations
}

// soundUntil returns the first return of an operation that the longest valid
// order leaves out.
func soundUntil(model porcupine.Model, operations []porcupine.Operation) time.Duration {
	_, info := porcupine.CheckOperationsVerbose(model, operations, 0)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	first := int64(never)
	for i, operation := range operations {
		if !slices.Contains(longest, i) {
			first = min(first, operation.Return)
		}
	}
	return time.Duration(first)
}

const never = 1 << 62

type (
	take struct{ *hold }
	give struct{ *hold }

	lockState struct {
		holder *hold
		fence  int64
	}
)

// lockOperations lets each hold begin during its call and end at any time from
// the end of its promise.
func lockOperations(holds []hold) []porcupine.Operation {
	var operations []porcupine.Operation
	for i := range holds {
		h := &holds[i]
		operations = append(operations,
			porcupine.Operation{Input: take{h}, Call: int64(h.Asked), Return: int64(h.Granted)},
			porcupine.Operation{Input: give{h}, Call: int64(h.Until), Return: never})
	}
	return operations
}

// lockModel is a mutex whose fences, if it has any and they matter, rise.
func lockModel(fenced bool) porcupine.Model {
	return porcupine.Model{
		Init: func() any { return lockState{} },
		Step: func(before, input, _ any) (bool, any) {
			state := before.(lockState)
			if given, ok := input.(give); ok {
				return state.holder == given.hold, lockState{fence: state.fence}
			}
			taken := input.(take)
			if !fenced || taken.Fence == 0 {
				return state.holder == nil, lockState{holder: taken.hold}
			}
			return state.holder == nil && taken.Fence > state.fence, lockState{taken.hold, taken.Fence}
		},
	}
}

func writeOperations(holds []hold) []porcupine.Operation {
	var operations []porcupine.Operation
	for _, h := range holds {
		if h.Outcome == accepted {
			operations = append(operations, porcupine.Operation{Input: h.Read, Call: int64(h.Began), Return: int64(h.Written)})
		}
	}
	return operations
}

// counterModel requires each accepted increment to have seen all earlier ones.
// It may have seen more: those of clients that were killed before they reported.
var counterModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(count, read, _ any) (bool, any) { return read.(int64) >= count.(int64), read.(int64) + 1 },
}
