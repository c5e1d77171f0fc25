package budget

import "time"

// Purse pays for perf events. What one stretch saves or overspends carries over, so a
// thread that is too dear to keep still has kernel frames for a part of the time.
type Purse struct {
	balance time.Duration
	income  time.Duration // of the last stretch
	grant   time.Duration // what is left of it
}

// NewPurse returns a purse with a grant that is given once: the whole allowance for five
// seconds of CPU time. So a short run, and the bustle of a start, keep their kernel frames.
func NewPurse(share float64) Purse {
	return Purse{grant: time.Duration(Allow(share, 5*time.Second, 0))}
}

// Savings and debts are forgotten beyond the income of so many stretches.
const carriedStretches = 16

// Settle ends a stretch.
func (p *Purse) Settle(income, spent time.Duration) {
	p.income, p.balance = income, p.balance+income-spent
	granted := min(p.grant, max(0, -p.balance))
	p.grant -= granted
	p.balance = min(max(p.balance+granted, -carriedStretches*income), carriedStretches*income)
}

// Offer returns what the next stretch may spend. Savings do not pay a standing cost that
// is above the income: they would buy little, and the first event to open and the last to
// close each make the kernel rewrite its scheduler's code.
func (p *Purse) Offer(places int, standing time.Duration) Offer {
	offer := Offer{Room: p.grant, Places: places, Standing: standing, Trifle: p.income / 4}
	if standing <= p.income {
		offer.Room += max(0, p.balance+p.income)
	}
	return offer
}
