package demangle

import (
	"strconv"
	"strings"
)

// parser reads a C++ symbol. Its methods are named after the productions in section 5.1 of the
// Itanium C++ ABI.
type parser struct {
	input
	substitutions []*node
	inConversion  bool // template arguments after a parameter are the operator's
}

//go:noinline
func (p *parser) remember(n *node) *node {
	p.substitutions = append(p.substitutions, n)
	return n
}

// until takes a list of items, and the E after it.
func (p *parser) until(item func(*parser) *node) *node {
	all := newNode(list, "")
	for !p.eat("E") {
		all.kids = append(all.kids, item(p))
	}
	return all
}

// encoding returns the name, and for a function what stands for its signature inside other names.
// At the top of a symbol it reads no further than the name.
func (p *parser) encoding(top bool) (name, signature *node) {
	defer p.leave(p.enter())
	if p.at("GT") {
		return p.specialName(top), nil
	}
	name, qualifiers := p.name()
	if top || p.at("E") {
		return name, nil
	}
	p.parameters() // and a result, for the sake of their substitutions
	return name, newWord("()" + qualifiers)
}

// conversion is the form of the name of a conversion operator.
const conversion = "operator @"

const (
	forTypes     = ";TV vtable for @;TT VTT for @;TI typeinfo for @;TS typeinfo name for @;TF typeinfo fn for @;"
	forNames     = ";TH TLS init function for @;TW TLS wrapper function for @;GV guard variable for @;GR reference temporary for @;"
	forEncodings = ";Th non-virtual thunk to @;Tv virtual thunk to @;Tc covariant return thunk to @;GA hidden alias for @;" +
		"GTt transaction clone for @;GTn non-transaction clone for @;"
)

func (p *parser) specialName(top bool) *node {
	code := p.take(2)
	if text := lookUp(forTypes, code); text != "" {
		return newNode(form, text, p.typ())
	}
	if text := lookUp(forNames, code); text != "" {
		return newNode(form, text, p.plainName())
	}
	switch code {
	case "TA":
		return newNode(form, "template parameter object for @", p.templateArg())
	case "TC":
		derived := p.typ()
		p.index(decimal)
		return newNode(form, "construction vtable for @-in-@", p.typ(), derived)
	case "GT":
		code += p.take(1)
	case "Th", "Tv", "Tc":
		p.span(decimal + "n_") // offsets
		if code == "Tc" {
			p.span(decimal + "n_hv")
		}
	}
	text := lookUp(forEncodings, code)
	require(text != "")
	target, _ := p.encoding(top)
	return newNode(form, text, target)
}

func (p *parser) plainName() *node {
	name, _ := p.name()
	return name
}

// name also returns the qualifiers of a member function.
func (p *parser) name() (name *node, qualifiers string) {
	switch {
	case p.eat("N"):
		qualifiers = p.qualifiers() + p.refQualifier()
		p.eat("H")
		return p.nestedName(), qualifiers
	case p.eat("Z"):
		return p.localName()
	case p.eat("St"):
		name = newNode(scoped, "", newWord("std"), p.unqualifiedName(nil))
	case p.at("S"):
		return p.withArguments(p.substitution()), ""
	default:
		name = p.unqualifiedName(nil)
	}
	if p.at("I") {
		p.remember(name)
	}
	return p.withArguments(name), ""
}

func (p *parser) nestedName() (name *node) {
	for !p.eat("E") {
		switch {
		case p.eat("M"): // what came before is a variable, and this a closure in its initializer
			continue
		case name == nil && p.at("S"):
			name = p.substitution()
			continue
		case name == nil && (p.at("T") || p.at("D") && p.peek(1)|' ' == 't'):
			name = p.parameterOrDecltype()
		case name == nil:
			name = p.unqualifiedName(nil)
		case p.at("I"):
			name = p.withArguments(name)
		default:
			name = newNode(scoped, "", name, p.unqualifiedName(name))
		}
		if !p.at("E") {
			p.remember(name)
		}
	}
	require(name != nil)
	return name
}

func (p *parser) localName() (name *node, qualifiers string) {
	outer, signature := p.encoding(false)
	p.expect("E")
	outer = newNode(form, "@@", outer, signature)
	if p.eat("d") {
		outer = newNode(form, "@::{default arg#@}", outer, p.ordinal())
	}
	if name = newWord("string literal"); !p.eat("s") {
		defer p.leave(p.enter())
		name, qualifiers = p.name()
	}
	p.discriminator()
	return newNode(scoped, "", outer, name), qualifiers
}

func (p *parser) discriminator() {
	if p.eat("__") {
		p.span(decimal)
		p.eat("_")
	} else if p.at("_") && strings.IndexByte(decimal, p.peek(1)) >= 0 {
		p.take(1)
		p.span(decimal)
	}
}

// ordinal takes the number of something without a name, from 1.
func (p *parser) ordinal() *node { return newWord(strconv.Itoa(p.index(decimal) + 1)) }

// unqualifiedName is given the class, if any, for the sake of its constructors.
func (p *parser) unqualifiedName(class *node) (name *node) {
	switch {
	case p.at(decimal):
		name = p.sourceName()
	case p.eat("L"): // it is static
		name = p.sourceName()
		p.discriminator()
	case p.eat("Ut"):
		name = newNode(simple, "{unnamed type#@}", p.ordinal())
	case p.eat("Ul"):
		name = p.closure()
	case p.eat("DC"):
		name = newNode(form, "[@]", p.until((*parser).sourceName))
	case p.at("CD"):
		name = p.constructor(class)
	default:
		name = p.operatorName()
	}
	return p.withTags(name)
}

func (p *parser) withTags(name *node) *node {
	for p.eat("B") {
		name = newNode(tagged, p.sourceName().text, name)
	}
	return name
}

func (p *parser) sourceName() *node {
	name := p.take(p.number(decimal))
	if strings.HasPrefix(name, "_GLOBAL__N") {
		name = "(anonymous namespace)"
	}
	return newWord(name)
}

func (p *parser) constructor(class *node) *node {
	require(class != nil)
	text, inherited := "@", p.eat("CI")
	if !inherited && p.take(1) == "D" {
		text = "~@"
	}
	require(p.at("012345"))
	if p.take(1); inherited {
		p.typ()
	}
	return newNode(simple, text, class.bare())
}

func (p *parser) closure() *node {
	var declared *node
	for p.atDeclaration() {
		if declared == nil {
			declared = newNode(list, "")
		}
		declared.kids = append(declared.kids, p.templateParamDecl(len(declared.kids)))
	}
	if p.eat("Q") {
		p.expression()
	}
	parameters := p.parameters()
	p.expect("E")
	return newNode(closure, p.ordinal().text, declared, parameters)
}

func (p *parser) atDeclaration() bool { return p.at("T") && strings.IndexByte("ykntp", p.peek(1)) >= 0 }

func (p *parser) templateParamDecl(position int) *node {
	defer p.leave(p.enter())
	var letter string
	var what *node
	isPack := p.eat("Tp")
	switch p.take(2) {
	case "Ty":
		letter, what = "$T", newWord("typename")
	case "Tk":
		letter, what = "$T", p.plainName()
	case "Tn":
		letter, what = "$N", p.typ()
	case "Tt":
		letter, what = "$TT", newNode(form, "template<@> typename", p.until(func(p *parser) *node { return p.templateParamDecl(0).kids[1] }))
	default:
		panic(invalid)
	}
	if isPack {
		what = newNode(form, "@...", what)
	}
	name := newWord(letter + strconv.Itoa(position))
	return newNode(declaration, "", name, what)
}

func (p *parser) operatorName() *node {
	if p.eat("cv") {
		outer := p.inConversion
		p.inConversion = true
		to := p.typ()
		p.inConversion = outer
		return newNode(simple, conversion, to)
	}
	if p.eat("li") {
		return newNode(form, `operator"" @`, p.sourceName())
	}
	code := p.take(2)
	symbol := lookUp(unary+binary+callLike, code)
	require(symbol != "")
	if strings.IndexByte(lower, symbol[0]) >= 0 {
		symbol = " " + symbol
	}
	return newNode(form, "operator@", newWord(symbol))
}

func (p *parser) substitution() *node {
	if p.expect("S"); !p.at(lower) {
		i := p.index(decimal + upper)
		require(i < len(p.substitutions))
		return p.substitutions[i]
	}
	code := p.take(1)
	if code == "t" {
		return newWord("std")
	}
	short := lookUp(";a allocator;b basic_string;s string;i istream;o ostream;d iostream;", code)
	require(short != "")
	name := newNode(scoped, "", newWord("std"), newWord(short))
	if code > "b" && p.at("CD") { // a constructor has the name of the template, not of its alias
		arguments := "char, std::char_traits<char>"
		if code == "s" {
			arguments += ", std::allocator<char>"
		}
		name.kids[1].text = "basic_" + short
		name = newNode(template, "", name, newNode(list, "", newWord(arguments)))
	}
	if p.at("B") {
		return p.remember(p.withTags(name))
	}
	return name
}

func (p *parser) withArguments(name *node) *node {
	if !p.eat("I") {
		return name
	}
	outer := p.inConversion
	p.inConversion = false
	arguments := p.until((*parser).templateArg)
	p.inConversion = outer
	return newNode(template, "", name, arguments)
}

func (p *parser) templateArg() (arg *node) {
	defer p.leave(p.enter())
	switch {
	case p.eat("X"):
		arg = p.expression()
		p.expect("E")
	case p.at("L"):
		arg = p.literal()
	case p.eat("J"), p.eat("I"):
		arg = p.until((*parser).templateArg)
		arg.kind = pack
	case p.atDeclaration():
		p.templateParamDecl(0)
		return p.templateArg()
	default:
		arg = p.typ()
	}
	if p.eat("Q") { // a requires clause
		p.expression()
	}
	return arg
}
