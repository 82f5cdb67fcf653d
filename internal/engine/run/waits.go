package run

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// NotBegun returns the wait for an object on which no work has begun.
func NotBegun(object report.Object) reconcile.Wait {
	return reconcile.WaitFor(object, reconcile.Queued, report.ReasonQueued, "its turn had not come")
}

// WaitForLock returns the wait for a node whose lock could not be renewed lately.
func WaitForLock(node report.Object, lockErr error) reconcile.Wait {
	return reconcile.WaitFor(node, reconcile.Waiting, report.ReasonLocked, "%v; starting nothing until it can", lockErr)
}

// IndexOfWait returns the index of the first wait for an object, or -1.
func IndexOfWait(waits []reconcile.Wait, object report.Object) int {
	return slices.IndexFunc(waits, func(w reconcile.Wait) bool { return w.Object == object })
}

// WaitsFor reports whether one of the waits is for an object.
func WaitsFor(waits []reconcile.Wait, object report.Object) bool {
	return IndexOfWait(waits, object) >= 0
}

// AnyWaitBecause reports whether one of the waits has a reason.
func AnyWaitBecause(waits []reconcile.Wait, reason report.Reason) bool {
	return slices.ContainsFunc(waits, func(w reconcile.Wait) bool { return w.Reason == reason })
}
