package remedy

import "testing"

func TestAPlanFromFilesSuggestsNoChangeToPaste(t *testing.T) {
	tests := []struct {
		fix  Remedy
		want string
	}{
		{Kubectl("uncordon", "n3"), "uncordon node n3"},
		{Kubectl("label", "node", "n2", "disk=ssd", "--overwrite"), "put the label disk=ssd on node n2"},
		{Kubectl("taint", "node", "n2", "gpu:NoSchedule-"), "remove the taint gpu:NoSchedule from node n2"},
		{
			Advise("if its owner agrees").Kubectl("annotate", "vm", "db", "-n", "shop", "vmdrain.io/on-drain-"),
			"if its owner agrees: remove the annotation vmdrain.io/on-drain from vm shop/db",
		},
		{Kubectl("edit", "resourcequota", "-n", "shop"), "edit the resourcequota of namespace shop"},
		{Kubectl("edit", "pdb", "-n", "shop", "a", "b"), "edit pdb a, b in namespace shop"},
		{Kubectl("delete", "pod", "web", "-n", "shop", "--wait=false"), "delete pod shop/web"},
		{
			Kubectl("patch", "pdb", "web", "-n", "shop", "--type=merge", "-p", `{"spec":{}}`).Restore("n1"),
			`patch pdb shop/web with {"spec":{}}, then: kubectl vmdrain restore n1 --dry-run`,
		},
		{Remedy{}.WithCommand(ProgramVirtctl, "unpause", "vmi", "db", "-n", "shop"), "unpause vmi shop/db"},
		{Remedy{}.WithCommand(ProgramVirtctl, "start", "db", "-n", "shop"), "start VM shop/db"},
		{Kubectl("scale", "deployment", "web", "--replicas=2"), "scale deployment web --replicas=2"},

		{KubectlDescribe("pvc", "shop", "data"), "kubectl describe pvc data -n shop"},
		{Advise("look").Kubectl("get", "pods"), "look: kubectl get pods"},
		{Advise("to stop it").WithFlags("--unmovable=stop"), "to stop it: --unmovable=stop"},
	}
	in := Invocation{DryRun: true, FromFiles: true}
	for _, tt := range tests {
		if got := in.Text(List(tt.fix)); got != tt.want {
			t.Errorf("got %q, want %q", got, tt.want)
		}
		// The engine describes the remedies, and whoever prints them may do so again.
		if got := in.Text(in.SafeToPaste(List(tt.fix))); got != tt.want {
			t.Errorf("described twice: got %q, want %q", got, tt.want)
		}
	}
}

func TestLineNeverSpellsAChangeAfterFiles(t *testing.T) {
	fix := Kubectl("uncordon", "n3")
	if got := (Invocation{FromFiles: true}).CommandLine(fix); got != "" {
		t.Errorf("from files: got %q", got)
	}
	if got := (Invocation{DryRun: true}).CommandLine(fix); got != "kubectl uncordon n3" {
		t.Errorf("in a dry run on a cluster: got %q", got)
	}
}

func TestTogether(t *testing.T) {
	fix := Combine(Advise("free up memory on n2"), Kubectl("uncordon", "n2"))
	const want = "free up memory on n2; also uncordon node n2"
	if got := (Invocation{}).Text(List(fix)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
