package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
)

//go:embed page.html
var pageText string

// The drawing area of a plot, and how many colours the page has.
const (
	plotWidth, plotHeight = 820, 240
	colours               = 8
)

// plot is in the page's coordinates.
type plot struct {
	Title, Note    string
	Lines          []line
	XTicks, YTicks []tick
	Marks          []tick
}

type line struct {
	Label, Points string
	Colour        int
}

type tick struct {
	At    float64
	Label string
}

// axis places values between two ends.
type axis struct {
	low, high   float64
	logarithmic bool
}

func (a axis) fraction(value float64) float64 {
	if a.logarithmic {
		return math.Log(max(value, a.low)/a.low) / math.Log(a.high/a.low)
	}
	return (value - a.low) / (a.high - a.low)
}

func (a axis) ticks(length float64, unit string) (ticks []tick) {
	step := math.Pow(10, math.Floor(math.Log10(a.high)))
	if a.high/step < 2 {
		step /= 5
	}
	for value := a.low; value <= a.high*1.001; value += step {
		ticks = append(ticks, tick{length * a.fraction(value), formatNumber(value) + unit})
		if a.logarithmic {
			step = 9 * value
		}
	}
	return ticks
}

// draw takes pairs of x and y, and chooses the vertical axis. A unit makes that logarithmic.
func (p *plot) draw(x axis, unit string, labels []string, curves [][][2]float64) {
	y := axis{low: math.Inf(1)}
	for _, point := range slices.Concat(curves...) {
		y.low = min(y.low, max(point[1], 0.01))
		y.high = max(y.high, point[1])
	}
	y.logarithmic = unit != ""
	if y.logarithmic && y.high > 0 {
		y.low = math.Pow(10, math.Floor(math.Log10(y.low)))
		y.high = max(math.Pow(10, math.Ceil(math.Log10(y.high))), 10*y.low)
	} else {
		y = axis{high: max(y.high*1.1, 1)}
	}
	p.YTicks = y.ticks(-plotHeight, unit)
	for i, curve := range curves {
		drawn := line{Label: labels[i], Colour: i % colours}
		for _, point := range curve {
			drawn.Points += fmt.Sprintf("%.1f,%.1f ", plotWidth*x.fraction(point[0]), -plotHeight*y.fraction(point[1]))
		}
		p.Lines = append(p.Lines, drawn)
	}
}

func (r *Report) percentilePlot() (p plot) {
	p.Title = "Latency by percentile"
	p.Note = "Each line ends where its samples do."
	x := axis{high: 1}
	labels := []string{}
	curves := [][][2]float64{}
	for _, s := range r.Latencies {
		var curve [][2]float64
		for _, point := range s.Curve {
			nines := -math.Log10(1 - point[0]/100)
			curve = append(curve, [2]float64{nines, point[1]})
			x.high = max(x.high, math.Ceil(nines-0.001))
		}
		labels = append(labels, s.Label)
		curves = append(curves, curve)
	}
	for i, name := range []string{"p50", "p90", "p99", "p99.9", "p99.99", "p99.999", "p99.9999"} {
		if nines := max(float64(i), math.Log10(2)); nines <= x.high {
			p.XTicks = append(p.XTicks, tick{plotWidth * x.fraction(nines), name})
		}
	}
	p.draw(x, " ms", labels, curves)
	return p
}

func (r *Report) timelinePlots() []plot {
	interval := r.Timeline[1].At - r.Timeline[0].At
	x := axis{high: r.Timeline[len(r.Timeline)-1].At + interval}
	var p50, p99, good, bad [][2]float64
	for _, t := range r.Timeline {
		at := t.At + interval/2
		good = append(good, [2]float64{at, float64(t.Good) / interval})
		bad = append(bad, [2]float64{at, float64(t.Bad) / interval})
		if t.Good+t.Bad > 0 {
			p50 = append(p50, [2]float64{at, t.P50})
			p99 = append(p99, [2]float64{at, t.P99})
		}
	}
	latency := plot{Title: "Latency over time", Note: "Requests count at the moment that they were due.", XTicks: x.ticks(plotWidth, " s")}
	for _, m := range r.Marks {
		latency.Marks = append(latency.Marks, tick{plotWidth * min(x.fraction(m.At), 1), m.Text})
	}
	rate := plot{Title: "Requests a second", XTicks: latency.XTicks, Marks: latency.Marks}
	latency.draw(x, " ms", []string{"p50", "p99"}, [][][2]float64{p50, p99})
	rate.draw(x, "", []string{"answered rightly", "failed, lost or corrupted"}, [][][2]float64{good, bad})
	return []plot{latency, rate}
}

// WriteHTML writes the report as one page, which loads nothing and runs no script.
func (r *Report) WriteHTML(w io.Writer) error {
	var plots []plot
	if len(r.Latencies) > 0 {
		plots = append(plots, r.percentilePlot())
	}
	if len(r.Timeline) > 1 {
		plots = append(plots, r.timelinePlots()...)
	}
	page, err := template.New("").Funcs(template.FuncMap{
		"number":  formatNumber,
		"ordinal": func(i int) int { return i + 1 },
	}).Parse(pageText)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		*Report
		Tables [][][]string
		Plots  []plot
	}{r, r.tables(), plots})
}
