package migrate_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/vmdrain/kubectl-vmdrain/pkg/migrate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func ExampleRun() {
	config, err := clientcmd.BuildConfigFromFlags("", clientcmd.RecommendedHomeFile)
	if err != nil {
		log.Fatal(err)
	}
	moves := []migrate.Move{
		{Namespace: "shop", Name: "database", NodeSelector: map[string]string{"topology.kubernetes.io/zone": "west"}},
		{Namespace: "shop", Name: "cache"},
	}
	remaining, err := migrate.Run(context.Background(), config, moves, migrate.Options{
		OnEvent: func(event report.Event) {
			if event.Type == report.EventDone {
				fmt.Println(event.Object, event.Message)
			}
		},
	})
	for _, finding := range remaining {
		fmt.Println(finding.Object, "has not moved:", finding.Message)
	}
	if err != nil {
		log.Fatal(err)
	}
}
