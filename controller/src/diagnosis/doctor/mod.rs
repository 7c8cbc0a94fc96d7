//! `doctor`: joins the checks that each kind of source and target makes of itself, and adds those that hold for all.

mod rules;
mod settings;
mod visit;

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join, join_all};
use spillway_proto::check::complete;
use spillway_proto::v1::observation::Message;
use spillway_proto::v1::{Check, CheckSource, Checkup, Endpoint, Problem, Site, Symptom, examination};
use spillway_target::Mapping;

use self::visit::{Intent, Visit};
use super::{Destination, Subject};
use crate::configuration::columns::Described;
use crate::configuration::selection;

const NO_TABLES: &str = "the source's tables are not known";

/// Every rule but those of the kinds of source, which are the agent's.
pub fn rules() -> impl Iterator<Item = &'static spillway_proto::check::Rule> {
    visit::rules().chain(rules::source::RULES).chain(rules::target::RULES)
}

/// Checks every database at once. When `hurried`, it leaves out what takes time and a start finds out by itself.
pub async fn examine(subjects: &[Subject], hurried: bool) -> Vec<Checkup> {
    join_all(Vec::from_iter(subjects.iter().map(|subject| of_subject(subject, hurried)))).await.concat()
}

/// Checks a target with no regard to any source.
pub async fn examine_target(name: &str, endpoint: &Endpoint) -> Checkup {
    let visit = visit::visit(endpoint).await;
    let site = Some(visit.site());
    let (checks, _) = visit.finish(Err(NO_TABLES)).await;
    Checkup { role: "target".into(), name: name.into(), site, checks, ..Checkup::default() }
}

/// What a source's agent has said.
struct Examined<'a> {
    subject: &'a Subject,
    site: Site,
    described: Option<Described>,
}

async fn of_subject(subject: &Subject, hurried: bool) -> Vec<Checkup> {
    let visits = subject.destinations.iter().map(|to| OptionFuture::from(to.endpoint.as_ref().map(visit::visit)));
    let ((checks, source), visits) = join(of_source(subject, hurried), join_all(Vec::from_iter(visits))).await;
    let targets = subject.destinations.iter().zip(visits).map(|(to, visit)| of_target(&source, to, visit, hurried));
    let targets = join_all(Vec::from_iter(targets)).await;
    let (name, site) = (subject.source.clone(), Some(source.site));
    [Checkup { role: "source".into(), name, site, checks, ..Checkup::default() }].into_iter().chain(targets).collect()
}

async fn of_source(subject: &Subject, hurried: bool) -> (Vec<Check>, Examined<'_>) {
    use rules::source::{AGENT, PATTERNS, RULES};
    let (mut checkup, mut described, mut failure) = (None, None, None);
    let mut observations = subject.examine(examination::Subject::CheckSource(CheckSource { hurried }));
    while let Some(observation) = observations.next().await {
        match observation {
            Ok(Message::Checkup(found)) => checkup = Some(found),
            Ok(Message::Catalog(catalog)) => {
                described = Some(Described {
                    tables: catalog.tables.into_iter().map(Arc::new).collect(),
                    selections: subject.assignment.selections.clone(),
                    under: subject.config.columns.clone().unwrap_or_default(),
                });
            }
            Ok(_) => {}
            Err(problem) => failure = Some(problem),
        }
    }
    let failure = failure.or_else(|| checkup.is_none().then(|| Problem::new("the source's agent checked nothing")));
    let Checkup { site, mut checks, .. } = checkup.unwrap_or_default();
    let mut own = vec![match failure {
        None if subject.installation().is_empty() => AGENT.skip("with no controller, it is read directly"),
        failure => AGENT.judge(failure.map(Symptom::from)),
    }];
    own.extend(described.as_ref().map(|tables| match subject.is_whole {
        true => settings::of_source(&subject.config, tables),
        false => PATTERNS.skip("they may be meant for other tables: name the source to check them"),
    }));
    checks.extend(complete(RULES, own, NO_TABLES));
    (checks, Examined { subject, site: site.unwrap_or_default(), described })
}

async fn of_target(source: &Examined<'_>, to: &Destination, visit: Option<Visit>, hurried: bool) -> Checkup {
    use rules::target::{APART, DECLARED, RULES, TRANSFORM};
    let (config, mapping) = (&to.config, Mapping::new(&to.config));
    let mut checkup = Checkup {
        role: "target".into(),
        name: config.target.clone(),
        subscription: to.subscription.clone(),
        ..Checkup::default()
    };
    let mut own = vec![match &config.transform {
        None => TRANSFORM.skip("there is no transform"),
        Some(_) if hurried => TRANSFORM.skip("it is checked when it is applied"),
        Some(file) => settings::of_transform(file).await,
    }];
    own.extend(source.described.as_ref().map(|tables| settings::of_subscription(config, tables)));
    own.push(DECLARED.judge(visit.is_none().then(|| {
        let fix = "Declare it in the file, or leave out -f to ask a controller that has it.";
        Symptom::failure(format!("the target `{}` is not declared", config.target), fix)
    })));
    if let Some(visit) = visit {
        let site = checkup.site.insert(visit.site());
        let are_known = [site, &source.site].iter().all(|site| !site.identity.is_empty());
        let are_one = are_known && site.identity == source.site.identity;
        own.extend(are_known.then(|| {
            let message =
                format!("the source at {} and the target at {} are one database", source.site.place, site.place);
            let fix = "Give another database as the target.";
            APART.judge(are_one.then(|| Symptom::failure(message, fix)))
        }));
        let tables = source.described.as_ref().map(|described| described.selected(&[selection(config)]));
        let intent = tables.as_deref().map(|tables| Intent {
            subscription: &to.subscription,
            installations: &source.site.installations,
            is_certain: !source.subject.installation().is_empty(),
            loads: config.load.unwrap_or(true),
            mapping: &mapping,
            tables,
        });
        // The advice for its tables would be to empty the source's.
        let intent = if are_one { Err("the target is the source") } else { intent.as_ref().ok_or(NO_TABLES) };
        let (checks, prospects) = visit.finish(intent).await;
        own.extend(tables.zip(prospects).map(|(tables, prospects)| settings::of_types(&tables, &prospects)));
        checkup.checks = checks;
    }
    checkup.checks.extend(complete(RULES, own, "too little is known of the source or the target"));
    checkup
}
