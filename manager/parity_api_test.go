package manager_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	ctrl "sigs.k8s.io/controller-runtime"
	crconfig "sigs.k8s.io/controller-runtime/pkg/config"
	crelection "sigs.k8s.io/controller-runtime/pkg/leaderelection"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
)

// Manager passes on to the stock manager whatever it does not know. That is wrong
// for anything that concerns runnables, the election or the stop, and it would
// still compile. So each name here has been looked at, and a new one fails the test.
func TestControllerRuntimeHasNothingUnknown(t *testing.T) {
	getRecorder, _ := reflect.TypeFor[ctrl.Manager]().MethodByName("GetEventRecorder")
	for typ, known := range map[reflect.Type]string{
		reflect.TypeFor[ctrl.Manager](): `
			Add Elected Start GetWebhookServer GetCache GetFieldIndexer GetEventRecorder GetEventRecorderFor
			AddHealthzCheck AddReadyzCheck AddMetricsServerExtraHandler GetLogger GetControllerOptions GetConverterRegistry
			GetHTTPClient GetConfig GetScheme GetClient GetRESTMapper GetAPIReader`,
		reflect.TypeFor[ctrl.Options](): `
			Scheme MapperProvider Cache NewCache Client NewClient Logger Controller
			LeaderElection LeaderElectionResourceLock LeaderElectionNamespace LeaderElectionID LeaderElectionConfig
			LeaderElectionReleaseOnCancel LeaderElectionLabels LeaderElectionResourceLockInterface
			LeaseDuration RenewDeadline RetryPeriod
			Metrics HealthProbeBindAddress ReadinessEndpointName LivenessEndpointName PprofBindAddress
			WebhookServer BaseContext EventBroadcaster GracefulShutdownTimeout`,
		reflect.TypeFor[crconfig.Controller](): `
			SkipNameValidation GroupKindConcurrency MaxConcurrentReconciles CacheSyncTimeout RecoverPanic
			NeedLeaderElection EnableWarmup UsePriorityQueue Logger ReconciliationTimeout`,
		reflect.TypeFor[crelection.Options](): `
			LeaderElection LeaderElectionResourceLock LeaderElectionNamespace LeaderElectionID RenewDeadline LeaderLabels`,
		reflect.TypeFor[crmanager.Server](): `Name Server Listener OnlyServeWhenLeader ShutdownTimeout`,
		getRecorder.Type.Out(0):             `Eventf AnnotatedEventf`,
	} {
		names := exportedNames(typ)
		if len(names) == 0 {
			t.Errorf("%v has no methods or fields", typ)
		}
		for _, name := range names {
			if !slices.Contains(strings.Fields(known), name) {
				t.Errorf("%v has gained %s: make package manager handle it, and then list it here", typ, name)
			}
		}
	}
}

// exportedNames returns the methods of an interface, or the fields of a struct.
func exportedNames(typ reflect.Type) (names []string) {
	if typ.Kind() == reflect.Interface {
		for method := range typ.Methods() {
			names = append(names, method.Name)
		}
		return names
	}
	for field := range typ.Fields() {
		if field.IsExported() {
			names = append(names, field.Name)
		}
	}
	return names
}
