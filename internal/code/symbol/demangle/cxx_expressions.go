package demangle

import "strings"

// The operators, by their codes.
const (
	unary  = ";ps +;ng -;ad &;de *;co ~;nt !;pp ++;mm --;aw co_await;dl delete;da delete[];"
	binary = ";pl +;mi -;ml *;dv /;rm %;an &;or |;eo ^;aS =;pL +=;mI -=;mL *=;dV /=;rM %=;aN &=;oR |=;eO ^=;ls <<;rs >>;" +
		"lS <<=;rS >>=;eq ==;ne !=;lt <;gt >;le <=;ge >=;ss <=>;aa &&;oo ||;cm ,;pm ->*;ds .*;pt ->;dt .;"
	callLike = ";cl ();ix [];nw new;na new[];qu ?;"

	// Of the other expressions, the letters before the form say what to read: see [parser.operands].
	expressions = ";ix oe @[@];qu ooo @?@ : @;cl oE @(@);tl tB @{@};il B {@};sz o sizeof @;st t sizeof (@);az o alignof @;" +
		"at t alignof (@);ti t typeid (@);te e typeid (@);nx e noexcept (@);tw o throw @;tr  throw;sZ e sizeof...(@);" +
		"sP A sizeof...(@);dc te dynamic_cast<@>(@);sc te static_cast<@>(@);cc te const_cast<@>(@);rc te reinterpret_cast<@>(@);" +
		"di ne .@=@;dx ee [@]=@;gs e ::@;"
)

func (p *parser) expression() *node {
	defer p.leave(p.enter())
	switch {
	case p.at("L"):
		return p.literal()
	case p.at("T"):
		return p.parameterOrDecltype()
	case p.at(decimal), p.eat("on"):
		return p.withArguments(p.unqualifiedName(nil))
	case p.eat("sr"):
		return p.unresolvedName()
	case p.eat("sp"):
		return newNode(expansion, "", p.expression())
	case p.eat("fpT"):
		return newWord("this")
	case p.at("f") && (p.peek(1) == 'p' || p.peek(1) == 'L' && p.peek(2) <= '9'):
		p.span("fLp")
		if rest := strings.TrimLeft(p.rest, decimal); strings.HasPrefix(rest, "p") {
			p.rest = rest[1:]
		}
		p.qualifiers()
		return newNode(simple, "{parm#@}", p.ordinal())
	case p.eat("u"):
		return newNode(form, "@(@)", p.sourceName(), p.until((*parser).templateArg))
	case p.eat("cv"):
		to := p.typ()
		if p.eat("_") {
			return newNode(form, "(@)(@)", to, p.until((*parser).expression))
		}
		return newNode(form, "(@)@", to, p.operand())
	}
	return p.operation(p.take(2))
}

func (p *parser) operand() *node { return newNode(operand, "", p.expression()) }

func (p *parser) operation(code string) *node {
	if symbol := lookUp(unary, code); symbol != "" {
		if (code == "pp" || code == "mm") && !p.eat("_") {
			return newNode(form, "@@", p.operand(), newWord(symbol))
		}
		if strings.IndexByte(lower, symbol[0]) >= 0 {
			symbol += " "
		}
		return newNode(form, "@@", newWord(symbol), p.operand())
	}
	if symbol := lookUp(binary, code); symbol != "" {
		text := "@@@"
		if symbol == ">" { // which would end the template's arguments
			text = "(@@@)"
		}
		return newNode(form, text, p.operand(), newWord(symbol), p.operand())
	}
	switch code {
	case "fl", "fr", "fL", "fR":
		return p.fold(code)
	case "nw", "na":
		return p.allocation()
	}
	entry := lookUp(expressions, code)
	require(entry != "")
	operands, text, _ := strings.Cut(entry, " ")
	n := p.operands(operands)
	if n.text = text; strings.HasSuffix(text, "}") {
		n.kind = simple
	}
	return n
}

// operands reads a form's kids: expressions, operands, types, names, or lists of expressions or of
// template arguments.
func (p *parser) operands(letters string) *node {
	n := newNode(form, "")
	for _, letter := range letters {
		var kid *node
		switch letter {
		case 'e':
			kid = p.expression()
		case 'o':
			kid = p.operand()
		case 't':
			kid = p.typ()
		case 'n':
			kid = p.sourceName()
		case 'A':
			kid = p.until((*parser).templateArg)
		default:
			kid = p.until((*parser).expression)
		}
		n.kids = append(n.kids, kid)
	}
	return n
}

func (p *parser) fold(code string) *node {
	symbol := newWord(lookUp(binary, p.take(2)))
	require(symbol.text != "")
	switch code {
	case "fl":
		return newNode(form, "(...@@)", symbol, p.operand())
	case "fr":
		return newNode(form, "(@@...)", p.operand(), symbol)
	}
	return newNode(form, "(@@...@@)", p.operand(), symbol, symbol, p.operand())
}

func (p *parser) allocation() *node {
	n := newNode(form, "new @@@", nil, nil, nil)
	if !p.eat("_") {
		n.kids[0] = newNode(form, "(@) ", p.expression())
		p.expect("_")
	}
	if n.kids[1] = p.typ(); p.eat("pi") {
		n.kids[2] = newNode(form, "(@)", p.until((*parser).expression))
	} else if !p.eat("E") {
		n.kids[2] = p.expression()
	}
	return n
}

// unresolvedName reads what follows "sr".
func (p *parser) unresolvedName() *node {
	var scope *node
	if p.at(decimal) {
		// Clang writes a list of scopes and an E. GCC writes a type, which may begin in the same way.
		again := *p
		scope = p.withArguments(p.sourceName())
		for p.at(decimal) {
			scope = p.withArguments(newNode(scoped, "", scope, p.sourceName()))
		}
		if !p.eat("E") || !p.at(decimal) && !strings.HasPrefix(p.rest, "on") {
			p.steps += len(again.rest) - len(p.rest) // or else nested names would take exponential time
			p.rest, p.substitutions, scope = again.rest, again.substitutions, nil
		}
	}
	if scope == nil {
		scope = p.typ()
	}
	p.eat("on")
	return p.withArguments(newNode(scoped, "", scope, p.unqualifiedName(nil)))
}

func (p *parser) literal() (n *node) {
	p.expect("L")
	if p.eat("_Z") || p.eat("Z") {
		n, _ = p.encoding(false)
		p.expect("E")
		return n
	}
	of, sign := p.typ(), ""
	if p.eat("n") {
		sign = "-"
	}
	value, code := newWord(sign+p.span(decimal+"abcdef_")), ""
	if p.expect("E"); of.kind == builtin {
		code = of.text
	}
	text := lookUp(";i @;j @u;l @l;m @ul;x @ll;y @ull;", code)
	switch {
	case value.text == "":
		return of
	case text != "":
		return newNode(form, text, value)
	case code == "b" && (value.text == "0" || value.text == "1"):
		return newNode(form, lookUp(";0 false;1 true;", value.text))
	case code == "f" || code == "d" || code == "e":
		return newNode(form, "(@)[@]", of, value)
	}
	return newNode(form, "(@)@", of, value)
}
