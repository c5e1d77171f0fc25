package goruntime

import (
	"context"
	"reflect"
	"runtime/pprof"
	"testing"
	"unsafe"
)

func TestOnlyOurOwnSetsHaveANote(t *testing.T) {
	if !LabelSetsKnown() {
		t.Fatal("the labels of runtime/pprof have an unknown shape")
	}
	set := new(NotedLabelSet).Init([]LabelPair{{"k", "v"}}, "note")
	ctx := &LabeledContext{context.Background(), set}
	if v, _ := pprof.Label(ctx, "k"); v != "v" || ContextLabelSet(ctx).Checked(nil).Note() != "note" {
		t.Errorf("got label %q and note %v", v, ContextLabelSet(ctx).Note())
	}
	// With nothing to add, runtime/pprof makes a new set around the same list.
	if note := ContextLabelSet(pprof.WithLabels(ctx, pprof.Labels())).Note(); note != nil {
		t.Errorf("a copy has the note %v", note)
	}
}

// The runtime hands out such pointers unchecked.
//
//go:nocheckptr
func TestCheckedRefusesOtherObjects(t *testing.T) {
	type thread struct {
		labels    map[string]string
		magic, id uintptr
	}
	for name, object := range map[string]unsafe.Pointer{
		"goroutine-local storage": unsafe.Pointer(&thread{magic: 0x524f5554, id: 7}),
		"small numbers":           unsafe.Pointer(&[3]uintptr{8, 1, 1}),
		"a list of numbers":       unsafe.Pointer(&[][4]uintptr{{1, 2, 3, 4}}),
		"one word":                unsafe.Pointer(new(*int)), // smaller than a set, which -race would notice
		"an empty wild list":      unsafe.Pointer(&[3]uintptr{1 << 15, 0, 1}),
		"empty strings at 1":      unsafe.Pointer(&[][4]uintptr{{1, 0, 1, 0}}),
		"unsorted labels":         unsafe.Pointer(&[]LabelPair{{"b", ""}, {"a", ""}}),
	} {
		if (*LabelSet)(object).Checked(nil) != nil {
			t.Errorf("%s passed", name)
		}
	}
}

func TestOtherShapesOfLabelsAreNoticed(t *testing.T) {
	for _, other := range []any{new(map[string]string), new(struct{ list []string }), new(struct{ a, b []LabelPair }), LabelSet{}} {
		if isLabelSetPointer(reflect.TypeOf(other)) {
			t.Errorf("%T passed", other)
		}
	}
}
