//! Every call: who may make it, and which source it is about. One that is not listed here is refused.

use bytes::Bytes;
use prost::Message;
use spillway_proto::v1::*;

use crate::access::Role::{self, Admin, Agent, Controller, Joining, Operator, SigningIn, Viewer};

pub struct Call {
    pub role: Role,
    /// Whether it cannot be answered without showing row data.
    pub rows: bool,
    /// Reads the first message of a call that only a source's owner can answer.
    pub about: Option<Peek>,
}

type Peek = fn(Bytes) -> Option<About>;

pub enum About {
    Source(String),
    Subscription(String),
}

macro_rules! source {
    ($request:ty) => {
        Some(|bytes| Some(About::Source(<$request>::decode(bytes).ok()?.source)))
    };
    ($request:ty, $first:path) => {
        Some(|bytes| match <$request>::decode(bytes).ok()?.message? {
            $first(first) => Some(About::Source(first.source)),
            _ => None,
        })
    };
}

macro_rules! subscription {
    ($request:ty) => {
        Some(|bytes| Some(About::Subscription(<$request>::decode(bytes).ok()?.subscription)))
    };
}

const ROWS: bool = true;
const NO_ROWS: bool = false;

pub fn is_open(path: &str) -> bool {
    path.starts_with("/grpc.health.v1.Health/")
}

/// It is for anybody who is known, and so needs no role.
pub fn is_reflection(path: &str) -> bool {
    path.starts_with("/grpc.reflection.")
}

/// It removes the token that it is made with, and must still be answered.
pub fn ends_its_token(path: &str) -> bool {
    matches!(path, "/spillway.v1.ConsoleService/SignIn" | "/spillway.v1.ConsoleService/SignOut")
}

pub fn find(path: &str) -> Option<Call> {
    let (role, rows, about): (_, _, Option<Peek>) = match path.strip_prefix("/spillway.v1.")? {
        "AgentService/Attach" => (Agent, NO_ROWS, source!(AttachRequest, attach_request::Message::Hello)),
        "AgentService/Upload" => (Agent, NO_ROWS, source!(UploadRequest, upload_request::Message::Header)),
        "AgentService/Report" => (Agent, NO_ROWS, source!(ReportRequest, report_request::Message::Header)),
        "AgentService/AwaitExaminations" => (Agent, NO_ROWS, source!(AwaitExaminationsRequest)),
        "AgentService/Join" => (Joining, NO_ROWS, None),
        "AgentService/Renew" => (Agent, NO_ROWS, None),

        "BackupService/Backup" | "BackupService/Restore" => (Admin, ROWS, None),

        "ChangeService/StreamChanges" => (Viewer, ROWS, source!(StreamChangesRequest)),
        "ChangeService/ListCursors" => (Viewer, NO_ROWS, source!(ListCursorsRequest)),
        "ChangeService/AcknowledgeCursor" => (Operator, NO_ROWS, source!(AcknowledgeCursorRequest)),
        "ChangeService/DropCursor" => (Operator, NO_ROWS, source!(DropCursorRequest)),
        "ChangeService/RestartSource" => (Operator, NO_ROWS, source!(RestartSourceRequest)),

        "ConsoleService/SignIn" => (SigningIn, NO_ROWS, None),
        "ConsoleService/CreateSignIn" | "ConsoleService/SignOut" => (Viewer, NO_ROWS, None),
        "ConsoleService/GetCaller" | "ConsoleService/GetCatalogue" => (Viewer, NO_ROWS, None),

        "ControlService/Apply" | "ControlService/DropSubscription" | "ControlService/DropSource" => {
            (Admin, NO_ROWS, None)
        }
        "ControlService/ExportConfiguration" | "ControlService/ListEvents" => (Viewer, NO_ROWS, None),
        "ControlService/ListPolicy" | "ControlService/ExplainPolicy" => (Viewer, NO_ROWS, None),
        "ControlService/SetPolicy" | "ControlService/ClearPolicy" => (Operator, NO_ROWS, None),
        "ControlService/GetStatus" => (Viewer, NO_ROWS, subscription!(GetStatusRequest)),
        "ControlService/Wait" => (Viewer, NO_ROWS, subscription!(WaitRequest)),
        "ControlService/StartSubscription" => (Operator, NO_ROWS, subscription!(StartSubscriptionRequest)),
        "ControlService/StopSubscription" => (Operator, NO_ROWS, subscription!(StopSubscriptionRequest)),
        "ControlService/RefreshTables" => (Operator, NO_ROWS, subscription!(RefreshTablesRequest)),
        "ControlService/ParkTable" => (Operator, NO_ROWS, subscription!(ParkTableRequest)),
        "ControlService/ResumeTable" => (Operator, NO_ROWS, subscription!(ResumeTableRequest)),
        "ControlService/Verify" => (Operator, NO_ROWS, subscription!(VerifyRequest)),
        "ControlService/Cutover" => (Operator, NO_ROWS, subscription!(CutoverRequest)),
        "ControlService/ListQuarantine" => (Viewer, NO_ROWS, subscription!(ListQuarantineRequest)),
        "ControlService/SummarizeQuarantine" => (Viewer, NO_ROWS, subscription!(SummarizeQuarantineRequest)),
        "ControlService/GetQuarantineEntry" => (Viewer, ROWS, subscription!(GetQuarantineEntryRequest)),
        "ControlService/RetryQuarantine" => (Operator, NO_ROWS, subscription!(RetryQuarantineRequest)),
        "ControlService/DiscardQuarantine" => (Operator, NO_ROWS, subscription!(DiscardQuarantineRequest)),

        "DoctorService/Doctor" => (Operator, NO_ROWS, None),
        "ScanService/Scan" | "ScanService/Inspect" => (Operator, ROWS, None),
        "TransformService/PreviewTransform" => (Operator, ROWS, subscription!(PreviewTransformRequest)),
        "TransformService/GetTransform" => (Viewer, NO_ROWS, None),
        "TransformService/SetTransform" => (Admin, NO_ROWS, None),

        "FleetService/ListAgents" | "FleetService/ListControllers" => (Viewer, NO_ROWS, None),
        "FleetService/CreateToken" | "FleetService/ListTokens" | "FleetService/RevokeToken" => (Admin, NO_ROWS, None),

        "LogService/ListLog" => (Viewer, NO_ROWS, source!(ListLogRequest)),
        "LogService/TrimLog" => (Admin, NO_ROWS, source!(TrimLogRequest)),

        "RestartService/GetRestartPoint" => (Viewer, NO_ROWS, subscription!(GetRestartPointRequest)),
        "RestartService/SetRestartPoint" => (Operator, NO_ROWS, subscription!(SetRestartPointRequest)),

        "PeerService/Sync" | "PeerService/Check" | "PeerService/Retire" | "PeerService/Examine" => {
            (Controller, NO_ROWS, None)
        }
        _ => return None,
    };
    Some(Call { role, rows, about })
}
