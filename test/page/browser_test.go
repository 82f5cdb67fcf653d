// Package page_test opens the HTML report in headless Chromium.
package page_test

import (
	"context"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	cdpage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

var pictures = flag.String("pictures", "", "save each page, its screenshots and its print in this `folder`")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startBrowser(t *testing.T) context.Context {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a browser")
	}
	find := exec.CommandContext(t.Context(), "../../hack/chromium")
	find.Stderr = os.Stderr
	path, err := find.Output()
	check(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(strings.TrimSpace(string(path))),
		chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopProcess := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stopProcess)
	ctx, stop := chromedp.NewContext(ctx)
	t.Cleanup(stop)
	check(t, chromedp.Do(ctx))
	return ctx
}

// tab shows one report.
type tab struct {
	t *testing.T
	// context returns the one by which chromedp knows the tab.
	context func() context.Context

	mu sync.Mutex
	// requests are all that the page has made or tried to make, its own included.
	requests []string
}

func open(browser context.Context, t *testing.T, r *report.Report) *tab {
	t.Helper()
	html, err := render.HTML(r, render.Style{})
	check(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html") // With no charset, as from a file.
		_, _ = w.Write(html)
	}))
	t.Cleanup(server.Close)
	ctx, closeTab := chromedp.NewContext(browser)
	t.Cleanup(closeTab)
	p := &tab{t: t, context: func() context.Context { return ctx }}
	check(t, chromedp.Listen(ctx, func(event any) {
		request, ok := event.(*network.EventRequestWillBeSent)
		if ok && !strings.HasPrefix(request.Request.URL, "data:") {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.requests = append(p.requests, request.Request.URL)
		}
	}))
	// Without its policy, the page has only its escaping to keep it safe.
	_, err = chromedp.Call(ctx, cdpage.SetBypassCSP, cdpage.SetBypassCSPParams{Enabled: true})
	check(t, err)
	run(p, chromedp.Navigate(server.URL))
	p.save(".html", html)
	return p
}

func run[T any](p *tab, action chromedp.Action[T]) T {
	p.t.Helper()
	result, err := chromedp.Run(p.context(), action)
	check(p.t, err)
	return result
}

func evaluate[T any](p *tab, expression string) T {
	p.t.Helper()
	return run(p, chromedp.Evaluate[T](expression))
}

func (p *tab) text(selector string) string {
	p.t.Helper()
	return strings.Join(strings.Fields(evaluate[string](p,
		`[...document.querySelectorAll("`+selector+`")].map(e => e.innerText).join(" | ")`)), " ")
}

func (p *tab) resize(width int64, name string) {
	p.t.Helper()
	run(p, chromedp.EmulateViewport(width, 800))
	if *pictures != "" {
		p.save("-"+name+".png", run(p, chromedp.FullScreenshot(100)))
	}
}

// print also lays the page out as on A4, within its margins.
func (p *tab) print() []byte {
	p.t.Helper()
	pdf := run(p, chromedp.PrintToPDF(chromedp.PDFPaper(chromedp.PaperA4)))
	p.save(".pdf", pdf)
	_, err := chromedp.Call(p.context(), emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Media: "print"})
	check(p.t, err)
	run(p, chromedp.EmulateViewport(688, 800))
	return pdf
}

func (p *tab) save(suffix string, content []byte) {
	p.t.Helper()
	if *pictures != "" {
		check(p.t, os.WriteFile(filepath.Join(*pictures, filepath.Base(p.t.Name())+suffix), content, 0o644))
	}
}
