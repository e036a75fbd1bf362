package tree

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestItAgreesWithAMap(t *testing.T) {
	var m IDMap[uint64, int]
	model, random := map[uint64]*int{}, rand.New(rand.NewPCG(1, 1))
	for i := range 20_000 {
		key := random.Uint64N(200) - 100 // the largest keys too
		switch random.IntN(3) {
		case 0:
			model[key] = &i
			m.Put(key, &i)
		case 1:
			m.Remove(key, model[key])
			delete(model, key)
		default:
			m.Remove(key, &i)
		}
		if m.Get(key) != model[key] {
			t.Fatalf("step %d: key %d is wrong", i, key)
		}
	}
	if !maps.Equal(maps.Collect(m.All()), model) {
		t.Error("the entries differ")
	}
	for key, value := range m.All() {
		m.Remove(key, value)
	}
	if len(m.pages) > 0 {
		t.Errorf("%d pages are left", len(m.pages))
	}
}
