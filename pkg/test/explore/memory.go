package explore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/time/rate"

	"github.com/holdfast-csi/holdfast/pkg/internal/gate"
	"github.com/holdfast-csi/holdfast/pkg/internal/model"
	"github.com/holdfast-csi/holdfast/pkg/test/sim"
)

// All of this goes by reflection, so that no field that the planner gains can be left out.

// Time stands still, and what is remembered grows older. It is from now, Short ago or Long ago: each is just beyond one of the planner's limits.
const (
	Short = gate.MaxObservationAge + time.Second
	Long  = gate.InDoubtTimeout + time.Second
)

// leaf is a field that is no struct, or is a time.
type leaf struct {
	offset, size uintptr
	kind         reflect.Kind
	typ          reflect.Type
	// elem is the layout of what it refers to, and key that of a map's keys.
	elem, key *layout
	// future says that it may lie there: its name ends in Until. alias says that it points into a value that another field owns.
	future, alias bool
}

// layout is a type's leaves. With it, a pass over a value costs no reflection but for maps.
type layout struct {
	size   uintptr
	leaves []leaf
}

var layouts = map[reflect.Type]*layout{}

func layoutOf(t reflect.Type) *layout {
	if layouts[t] == nil {
		layouts[t] = &layout{size: t.Size()}
		layouts[t].add(t, "", 0)
	}
	return layouts[t]
}

func (l *layout) add(t reflect.Type, name string, offset uintptr) {
	f := leaf{offset: offset, size: t.Size(), kind: t.Kind(), typ: t, future: strings.HasSuffix(name, "Until")}
	switch {
	case t == reflect.TypeFor[*rate.Limiter](), f.kind == reflect.Func: // nothing paces in this world, and a step's action says which functions it has
		return
	case f.kind == reflect.Struct && t != reflect.TypeFor[time.Time]():
		for field := range t.Fields() {
			l.add(field.Type, field.Name, offset+field.Offset)
		}
		return
	case t == reflect.TypeFor[*model.Attachment]():
		f.alias = true
	case f.kind == reflect.Map:
		f.key, f.elem = layoutOf(t.Key()), layoutOf(t.Elem())
	case f.kind == reflect.Pointer, f.kind == reflect.Slice:
		f.elem = layoutOf(t.Elem())
	case f.kind == reflect.Array, f.kind == reflect.Chan:
		panic(fmt.Sprint("the explorer cannot compare a ", t))
	}
	l.leaves = append(l.leaves, f)
}

// value is some memory, and its layout.
type value struct {
	*layout
	at unsafe.Pointer
}

func valueOf[T any](p *T) value { return value{layoutOf(reflect.TypeFor[T]()), unsafe.Pointer(p)} }

// elements visits what a pointer or slice refers to, or a copy of each of a map's values.
func (f *leaf) elements(at unsafe.Pointer, visit func(key, elem value)) {
	switch first := *(*unsafe.Pointer)(at); {
	case first == nil:
	case f.kind == reflect.Pointer:
		visit(value{}, value{f.elem, first})
	case f.kind == reflect.Slice:
		for i := range uintptr(len(*(*[]byte)(at))) {
			visit(value{}, value{f.elem, unsafe.Add(first, i*f.elem.size)})
		}
	default:
		key, elem := reflect.New(f.typ.Key()), reflect.New(f.typ.Elem())
		for entries := reflect.NewAt(f.typ, at).Elem().MapRange(); entries.Next(); {
			key.Elem().SetIterKey(entries)
			elem.Elem().SetIterValue(entries)
			visit(value{f.key, key.UnsafePointer()}, value{f.elem, elem.UnsafePointer()})
		}
	}
}

type copier struct {
	copies  map[unsafe.Pointer]unsafe.Pointer
	aliases []*unsafe.Pointer
}

// unshare replaces all that a value refers to by copies.
func (v value) unshare() {
	c := &copier{copies: map[unsafe.Pointer]unsafe.Pointer{}}
	c.unshare(v)
	for _, alias := range c.aliases {
		*alias = cmp.Or(c.copies[*alias], *alias)
	}
}

func (c *copier) unshare(v value) {
	for i := range v.leaves {
		f := &v.leaves[i]
		at := unsafe.Add(v.at, f.offset)
		if f.alias {
			c.aliases = append(c.aliases, (*unsafe.Pointer)(at))
		}
		if f.elem == nil || *(*unsafe.Pointer)(at) == nil {
			continue
		}
		switch field := reflect.NewAt(f.typ, at).Elem(); f.kind {
		case reflect.Pointer:
			old := field.UnsafePointer()
			if c.copies[old] == nil {
				copied := reflect.New(f.typ.Elem())
				copied.Elem().Set(field.Elem())
				c.copies[old] = copied.UnsafePointer()
				c.unshare(value{f.elem, c.copies[old]})
			}
			*(*unsafe.Pointer)(at) = c.copies[old]
		case reflect.Slice:
			field.Set(reflect.AppendSlice(reflect.MakeSlice(f.typ, 0, field.Len()), field))
			f.elements(at, func(_, elem value) { c.unshare(elem) })
		default:
			copied := reflect.MakeMap(f.typ)
			f.elements(at, func(key, elem value) {
				c.unshare(elem)
				copied.SetMapIndex(reflect.NewAt(f.typ.Key(), key.at).Elem(), reflect.NewAt(f.typ.Elem(), elem.at).Elem())
			})
			field.Set(copied)
		}
	}
}

// age lets time pass. Any wait ends any pause, which only makes the sidecar try sooner.
func (v value) age(passed time.Duration) {
	for i := range v.leaves {
		f := &v.leaves[i]
		at := unsafe.Add(v.at, f.offset)
		if f.elem != nil {
			f.elements(at, func(_, elem value) { elem.age(passed) })
		}
		if f.kind != reflect.Struct {
			continue
		}
		switch t := (*time.Time)(at); {
		case t.IsZero():
		case !f.future:
			*t = sim.Epoch.Add(-max(sim.Epoch.Sub(*t), passed))
		case t.After(sim.Epoch) && passed == 0:
			*t = sim.Epoch.Add(time.Second)
		default:
			*t = time.Time{}
		}
	}
}

// encode appends what tells a value from any other.
func (v value) encode(key []byte) []byte {
	for i := range v.leaves {
		f := &v.leaves[i]
		switch at := unsafe.Add(v.at, f.offset); f.kind {
		case reflect.Struct:
			key = binary.AppendVarint(key, (*time.Time)(at).Unix()-sim.Epoch.Unix())
		case reflect.String:
			key = append(append(key, *(*string)(at)...), 0)
		case reflect.Interface: // there is only one error
			key = strconv.AppendBool(key, *(*unsafe.Pointer)(at) != nil)
		case reflect.Pointer, reflect.Slice:
			if f.alias {
				continue
			}
			f.elements(at, func(_, elem value) { key = elem.encode(append(key, 1)) })
			key = append(key, 0)
		case reflect.Map:
			var entries [][]byte
			f.elements(at, func(k, elem value) { entries = append(entries, elem.encode(k.encode(append(make([]byte, 0, 256), 1)))) })
			slices.SortFunc(entries, bytes.Compare)
			key = append(append(key, slices.Concat(entries...)...), 0)
		default:
			key = append(key, unsafe.Slice((*byte)(at), f.size)...)
		}
	}
	return key
}
