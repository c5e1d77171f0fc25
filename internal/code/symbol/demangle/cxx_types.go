package demangle

import "strconv"

const builtins = ";v void;w wchar_t;b bool;c char;a signed char;h unsigned char;s short;t unsigned short;i int;j unsigned int;" +
	"l long;m unsigned long;x long long;y unsigned long long;n __int128;o unsigned __int128;f float;d double;e long double;" +
	"g __float128;z ...;Dd decimal64;De decimal128;Df decimal32;Dh half;Di char32_t;Ds char16_t;Du char8_t;Da auto;" +
	"Dc decltype(auto);Dn decltype(nullptr);"

func (p *parser) typ() *node {
	defer p.leave(p.enter())
	for n := 1; n <= min(2, len(p.rest)); n++ {
		if name := lookUp(builtins, p.rest[:n]); name != "" {
			return newNode(builtin, p.take(n), newWord(name))
		}
	}
	switch {
	case p.eat("DF"):
		bits := p.span(decimal)
		if p.eat("b") {
			return newWord("std::bfloat16_t")
		}
		p.eat("_")
		return newWord("_Float" + bits + p.span("x"))
	case p.at("S") && p.peek(1) != 't':
		known := p.substitution()
		if !p.at("I") || p.inConversion && known.kind == parameter {
			return known
		}
		return p.remember(p.withArguments(known))
	}
	return p.remember(p.newType())
}

// newType reads one of the types that a substitution can refer to.
func (p *parser) newType() *node {
	qualifiers := p.qualifiers()
	switch {
	case p.at("F"), p.at("D") && (p.peek(1)|' ' == 'o' || p.peek(1) == 'w'):
		return p.functionType(qualifiers)
	case qualifiers != "":
		return newNode(qualified, qualifiers, p.typ())
	case p.at("PRO"):
		return newNode(pointer, lookUp(";P *;R &;O &&;", p.take(1)), p.typ())
	case p.at("CG"):
		return newNode(qualified, lookUp(";C  _Complex;G  _Imaginary;", p.take(1)), p.typ())
	case p.eat("M"):
		class := p.typ()
		return newNode(pointer, "*", p.typ(), class)
	case p.eat("A"):
		length := p.length()
		return newNode(array, "", p.typ(), length)
	case p.eat("Dv"):
		length := p.length()
		return newNode(form, "@ __vector(@)", p.typ(), length)
	case p.eat("Dp"):
		return newNode(expansion, "", p.typ())
	case p.eat("u"):
		name := p.sourceName()
		if p.eat("I") {
			return newNode(form, "@(@)", name, p.until((*parser).templateArg))
		}
		return name
	case p.at("U") && p.peek(1) <= '9':
		p.take(1)
		qualifier := p.withArguments(p.sourceName())
		return newNode(form, "@ @", p.typ(), qualifier)
	case p.at("TD"):
		n := p.parameterOrDecltype()
		if n.kind == parameter && p.at("I") && !p.inConversion {
			return p.withArguments(p.remember(n))
		}
		return n
	}
	return p.plainName()
}

func (p *parser) qualifiers() (text string) {
	for p.at("rVK") {
		text = lookUp(";r  restrict;V  volatile;K  const;", p.take(1)) + text
		require(len(text) < MaxLen)
	}
	return text
}

func (p *parser) refQualifier() string {
	if !p.at("RO") {
		return ""
	}
	return lookUp(";R  &;O  &&;", p.take(1))
}

// length reads that of an array or a vector.
func (p *parser) length() (length *node) {
	if p.at(decimal + "_") {
		length = newWord(p.span(decimal))
	} else {
		length = p.expression()
	}
	p.expect("_")
	return length
}

func (p *parser) functionType(qualifiers string) *node {
	var throws *node
	switch {
	case p.eat("Do"):
		throws = newWord(" noexcept")
	case p.eat("DO"):
		throws = newNode(form, " noexcept(@)", p.until((*parser).expression))
	case p.eat("Dw"):
		throws = newNode(form, " throw(@)", p.until((*parser).typ))
	}
	p.expect("F")
	p.eat("Y")
	result, parameters := p.typ(), p.parameters()
	after := newNode(form, "@@@", newWord(qualifiers), newWord(p.refQualifier()), throws)
	p.expect("E")
	return newNode(function, "", result, parameters, after)
}

func (p *parser) parameters() *node {
	all := newNode(list, "")
	for p.rest != "" && !p.at("E.Q") && (!p.at("RO") || p.peek(1) != 'E') {
		all.kids = append(all.kids, p.typ())
	}
	if require(len(all.kids) > 0); len(all.kids) == 1 && all.kids[0].kind == builtin && all.kids[0].text == "v" {
		all.kids = nil
	}
	if p.eat("Q") { // a requires clause
		p.expression()
	}
	return all
}

func (p *parser) parameterOrDecltype() *node {
	if p.eat("Dt") || p.eat("DT") {
		return newNode(form, "decltype (@)", p.until((*parser).expression))
	}
	if p.expect("T"); p.eat("L") { // of an inner level, which only a lambda has
		p.index(decimal)
	}
	return newNode(parameter, strconv.Itoa(p.index(decimal)+1))
}
