package page_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// clipped finds what sticks out of the window.
const clipped = `[...document.querySelectorAll("body *")]
	.filter(e => e.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
	.map(e => e.outerHTML.slice(0, 80))`

var pdfPage = regexp.MustCompile(`/Type /Page\b`)

func TestPage(t *testing.T) {
	browser := startBrowser(t)
	const rest = "Timeline | How full each server's memory is"
	for name, test := range map[string]struct {
		report *report.Report
		// says has, by a selector, what its elements must show.
		says      map[string]string
		mostPages int
	}{
		"three": {rollOf(3), map[string]string{
			"h1": "This maintenance can go ahead", "#length b": "about 45 min",
			"section h2":  "Who will be affected | " + rest,
			".figures li": "1 VM switched off | 1 VM rebooted | 1 service affected | 18 VMs moved with no downtime",
			"#downtime": "trainer-0 VM Switched off From +2 min until +14 min (worker-001) No other server " +
				"can take it",
			".tag": "Interrupted ×2 | Rebooted ×2",
		}, 2},
		"two-hundred": {
			rollOf(200),
			map[string]string{
				"#timeline":   "worker-200",
				"#memory":     "worker-200",
				".figures li": "20 VMs switched off | 20 VMs rebooted",
			},
			10,
		},
		"blocked": {blockedCheck(), map[string]string{
			"h1": "cannot go ahead yet", "section h2": "What stands in the way | Who will be affected | " + rest,
			".problem": "--stop-vm=research/trainer-0",
		}, 2},
		"tight": {tightCheck(), map[string]string{
			"section h2":  "Who will be affected | Making room | The margin for a failure | " + rest,
			".figures li": "26 VMs moved with no downtime", ".unaffected": "mail (2 moved)",
			"#room li": "VM mail/relay: from worker-002 to worker-004, for worker-003",
			"#margin":  "could any one other server fail", ".answer .tag": "No | Not certain | Yes",
			".answer": "Yes for worker-003, worker-004.", ".tied": "research/gpu-7, research/gpu-8.",
		}, 2},
		"finished": {finishedRoll(), map[string]string{
			"#length": "1 Mar 2026, 12:00:00 to 12:4", "section h2": "Who was affected",
			"#downtime": "Switched off From 12:0",
		}, 2},
		"hostile": {hostileReport(), map[string]string{
			"#verdict": visible + "W", ".problem h3": visible, ".problem code": visible, "#downtime td": visible,
			"#undone": visible, "#room": visible, "#margin .soft": visible, ".answer": visible, ".tied": visible,
			"#timeline": visible, "#memory": visible, "#warnings": visible,
		}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			p := open(browser, t, test.report)
			for size, width := range map[string]int64{"wide": 1200, "narrow": 360} {
				p.resize(width, size)
				if found := evaluate[[]string](p, clipped); len(found) > 0 {
					t.Errorf("%s, these stick out: %q", size, found)
				}
				for selector, want := range test.says {
					if got := p.text(selector); !strings.Contains(got, want) {
						t.Errorf("%s, %s shows %q, want %q", size, selector, got, want)
					}
				}
				bottom := evaluate[float64](p, `document.querySelector("#length b").getBoundingClientRect().bottom`)
				if bottom > 800 && name != "hostile" {
					t.Errorf("%s, the window's length is below the first screen", size)
				}
			}
			if evaluate[bool](p,
				`window.owned !== undefined || document.querySelector("script, img, body style, [onerror]") !== null`) {
				t.Error("text has become markup")
			}
			if pages := len(pdfPage.FindAll(p.print(), -1)); pages == 0 || pages > test.mostPages {
				t.Errorf("it prints on %d pages", pages)
			}
			if found := evaluate[[]string](p, clipped); len(found) > 0 {
				t.Errorf("on paper, these stick out: %q", found)
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			if len(p.requests) != 1 {
				t.Errorf("it asked for %q", p.requests)
			}
		})
	}
}
