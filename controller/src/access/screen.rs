//! Taking row data out of an answer that is of use without it.

use spillway_proto::v1::*;

use super::Caller;

/// With `log_sensitive_data`, what a fault quotes of a row begins with one of these.
pub const VALUE_IS: &str = " The value is: ";
pub const ROW_IS: &str = " The row is: ";
pub const IN_DETAIL: &str = " In detail: ";

pub trait Screen: Sized {
    fn screen(&mut self);

    fn screened_unless(mut self, sees_rows: bool) -> Self {
        if !sees_rows {
            self.screen();
        }
        self
    }

    /// As the present caller may have it.
    fn screened(self) -> Self {
        self.screened_unless(Caller::sees_rows())
    }
}

impl Screen for String {
    fn screen(&mut self) {
        if let Some(quote) = [VALUE_IS, ROW_IS, IN_DETAIL].iter().filter_map(|start| self.find(start)).min() {
            self.replace_range(quote.., " The rest is for tokens that may see rows.");
        }
    }
}

/// A key, or a row.
impl Screen for Vec<Field> {
    fn screen(&mut self) {
        self.clear();
    }
}

impl Screen for Option<Field> {
    fn screen(&mut self) {
        *self = None;
    }
}

macro_rules! screen {
    ($($message:ty: $($whole:ident)* $(| $($each:ident)*)?;)*) => {
        $(impl Screen for $message {
            fn screen(&mut self) {
                $(self.$whole.screen();)*
                $($(self.$each.iter_mut().for_each(Screen::screen);)*)?
            }
        })*
    };
}

screen! {
    Fault: message;
    Event: message | fault;
    ListEventsResponse: | events;
    TableStatus: refresh_cause | fault needs_refresh;
    SubscriptionStatus: | fault tables;
    GetStatusResponse: | subscriptions;
    QuarantineEntry: key at_fault | fault;
    EntryGroup: | fault;
    FailedRetry: | fault;
    ListQuarantineResponse: | entries;
    SummarizeQuarantineResponse: | groups;
    RetryQuarantineResponse: | failures closed;
    DiscardQuarantineResponse: | closed;
    DifferingRow: key;
    TableVerdict: note | differing;
}
