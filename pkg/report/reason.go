package report

// Reason is a stable code for why something was decided. docs/reasons.md
// lists each with its remedy.
type Reason string

// Why a node cannot be drained.
const (
	ReasonNodeUnreachable  Reason = "NodeUnreachable"
	ReasonHandlerDown      Reason = "HandlerDown"
	ReasonQuorum           Reason = "Quorum"
	ReasonUnreadableRecord Reason = "UnreadableRecord"
	ReasonStrayRecord      Reason = "StrayRecord"
	ReasonNeededByVM       Reason = "NeededByVM"
	ReasonRefused          Reason = "Refused"
	ReasonTooManyShutdowns Reason = "TooManyShutdowns"
	ReasonFailover         Reason = "Failover"
)

// Why a VM gets its action.
const (
	ReasonLiveMigratable    Reason = "LiveMigratable"
	ReasonAdopted           Reason = "Adopted"
	ReasonUncertain         Reason = "Uncertain"
	ReasonBestEffort        Reason = "BestEffort"
	ReasonStarting          Reason = "Starting"
	ReasonArriving          Reason = "Arriving"
	ReasonLeaving           Reason = "Leaving"
	ReasonShuttingDown      Reason = "ShuttingDown"
	ReasonResumed           Reason = "Resumed"
	ReasonExternal          Reason = "External"
	ReasonStrategyNone      Reason = "StrategyNone"
	ReasonAnnotated         Reason = "Annotated"
	ReasonInvalidAnnotation Reason = "InvalidAnnotation"
	ReasonNotMigratable     Reason = "NotMigratable"
	ReasonNoTargetNode      Reason = "NoTargetNode"
	ReasonQuota             Reason = "Quota"
	ReasonNoColdStart       Reason = "NoColdStart"
	ReasonNotRestartable    Reason = "NotRestartable"
	ReasonOtherMaintenance  Reason = "OtherMaintenance"
	ReasonClaimLost         Reason = "ClaimLost"
	ReasonMissingObject     Reason = "MissingObject"
	ReasonVolumeMigration   Reason = "VolumeMigration"
	ReasonSecondLauncher    Reason = "SecondLauncher"
	ReasonIOError           Reason = "IOError"
	ReasonNotApproved       Reason = "NotApproved"
	ReasonNotAdmitted       Reason = "NotAdmitted"
	ReasonPreemption        Reason = "Preemption"
	ReasonRestartFailed     Reason = "RestartFailed"
	ReasonGuestLost         Reason = "GuestLost"
	ReasonEvicted           Reason = "Evicted"
	ReasonPowerCut          Reason = "PowerCut"
)

// Why a pod gets its action.
const (
	ReasonManaged         Reason = "Managed"
	ReasonUnmanaged       Reason = "Unmanaged"
	ReasonLocalStorage    Reason = "LocalStorage"
	ReasonDaemonSet       Reason = "DaemonSet"
	ReasonOrphaned        Reason = "Orphaned"
	ReasonMirror          Reason = "Mirror"
	ReasonFinished        Reason = "Finished"
	ReasonHotplug         Reason = "Hotplug"
	ReasonNotSelected     Reason = "NotSelected"
	ReasonLongTerminating Reason = "LongTerminating"
	ReasonClusterAccess   Reason = "ClusterAccess"
	ReasonRenamedLauncher Reason = "RenamedLauncher"
	ReasonReturning       Reason = "Returning"
	ReasonSurged          Reason = "Surged"
	ReasonLeftToUpdater   Reason = "LeftToUpdater"
)

// Why a budget gets its action.
const (
	ReasonOwnedByVMI        Reason = "OwnedByVMI"
	ReasonOverlapping       Reason = "Overlapping"
	ReasonSatisfiable       Reason = "Satisfiable"
	ReasonNeverRelax        Reason = "NeverRelax"
	ReasonNamed             Reason = "Named"
	ReasonSafetyLock        Reason = "SafetyLock"
	ReasonUnhealthyPods     Reason = "UnhealthyPods"
	ReasonSingleReplica     Reason = "SingleReplica"
	ReasonSingleNode        Reason = "SingleNode"
	ReasonKubeVirtComponent Reason = "KubeVirtComponent"
	ReasonActiveStandby     Reason = "ActiveStandby"
	ReasonUnsatisfiable     Reason = "Unsatisfiable"
)

// Why an object has yet to leave, or to come back.
const (
	ReasonQueued          Reason = "Queued"
	ReasonMigrating       Reason = "Migrating"
	ReasonTargetStuck     Reason = "TargetStuck"
	ReasonMigrationFailed Reason = "MigrationFailed"
	ReasonCancelling      Reason = "Cancelling"
	ReasonBudgetShut      Reason = "BudgetShut"
	ReasonReverted        Reason = "Reverted"
	ReasonTerminating     Reason = "Terminating"
	ReasonAttached        Reason = "Attached"
	ReasonLocked          Reason = "Locked"
	ReasonAPIError        Reason = "APIError"
	ReasonKubeVirtDown    Reason = "KubeVirtDown"
	ReasonSettling        Reason = "Settling"
	ReasonSnapshot        Reason = "Snapshot"
	ReasonBackup          Reason = "Backup"
	ReasonWebhookDown     Reason = "WebhookDown"
	ReasonCommandFailed   Reason = "CommandFailed"
	ReasonOthersOut       Reason = "OthersOut"
	ReasonPrecheck        Reason = "Precheck"
	ReasonNotBack         Reason = "NotBack"
	ReasonDeadline        Reason = "Deadline"
	ReasonCalledOff       Reason = "CalledOff"
	ReasonGateFailed      Reason = "GateFailed"
	ReasonMakingRoom      Reason = "MakingRoom"
)

// What stands in the way of a dead node's recovery, and of its restore.
const (
	ReasonNodeAlive      Reason = "NodeAlive"
	ReasonNotFenced      Reason = "NotFenced"
	ReasonTaintTolerated Reason = "TaintTolerated"
	ReasonFenced         Reason = "Fenced"
)

// What a restore puts back, and why it could not.
const (
	ReasonOurChange     Reason = "OurChange"
	ReasonEditedByOther Reason = "EditedByOther"
	ReasonForeignCordon Reason = "ForeignCordon"
)
