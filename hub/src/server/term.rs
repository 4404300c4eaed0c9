//! One term as the leader: loads the stored state, builds the services, and starts the reconciler and the integrations.

use std::{
    convert::Infallible,
    sync::{Arc, mpsc},
    time::Instant,
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Error, Replica};
use crate::{
    auth::Authenticator,
    http,
    http::{
        context::Hub,
        gateway::{Leader, ReplicaRole},
    },
    integrations::{commit_statuses, notifications},
    members::Members,
    reconciler,
    reconciler::{ReconcileEvent, ReconcilerContext},
    sequence_log::SequenceLog,
    service::{
        QueryContext,
        agents::{AgentService, ValueGenerator},
        commands::CommandService,
        enrollment::EnrollmentService,
    },
    source::{SourceTracker, git::archive::Archive},
    state::SharedState,
    store,
    store::Term,
};

impl Replica {
    /// Serves as the leader until an error ends `term`. Everything that it starts stops when `stop` is cancelled.
    pub(super) async fn lead(
        &self,
        term: Term,
        lease_deadline: watch::Receiver<Option<Instant>>,
        stop: CancellationToken,
    ) -> Result<Infallible, Error> {
        let term_number = term.number;
        let (event_sender, events) = mpsc::channel();
        let hub = Arc::new(self.load_hub(term, event_sender.clone(), stop.clone()).await?);
        hub.enrollment.delete_expired_tokens().await?;
        let leader = Leader { hub: hub.clone(), router: http::build_router(hub.clone()), lease_deadline };
        self.gateway.role.send_replace(Some(ReplicaRole::Leader(Arc::new(leader))));
        tracing::info!(term = term_number, "this replica is the leader");

        let context = ReconcilerContext {
            options: hub.options.clone(),
            keys: self.keys.clone(),
            store: hub.queries.store.clone(),
            sequence_log: hub.queries.sequence_log.clone(),
            source: hub.queries.source.clone(),
            tracker: hub.queries.tracker.clone(),
            members: hub.queries.members.clone(),
            state: hub.queries.state.clone(),
            events: event_sender.clone(),
            shutdown: stop.clone(),
        };
        let (tracker, term_ended, source_events) = (hub.queries.tracker.clone(), stop.clone(), event_sender.clone());
        self.supervisor.spawn_thread("source tracker", move || {
            tracker.run(&term_ended, move |change| _ = source_events.send(ReconcileEvent::Source(change)));
        });
        self.spawn_poller(stop.clone(), move |head| _ = event_sender.send(ReconcileEvent::Head(head)));
        self.spawn_background_tasks(&hub.queries, &stop);
        let Ok(result) = reconciler::start(context, events).await else {
            return Err(Error::Panicked("reconciler thread"));
        };
        result?;
        Err(store::Error::NotLeader.into())
    }

    fn spawn_background_tasks(&self, queries: &QueryContext, stop: &CancellationToken) {
        let reporter = commit_statuses::report_commit_statuses(
            queries.clone(),
            self.options.builds.fetch.clone(),
            self.url.clone(),
        );
        self.supervisor.spawn_task("commit status reporter", stop, reporter);
        let notifier = notifications::run_notifier(queries.clone(), self.options.notify.clone(), self.url.clone());
        self.supervisor.spawn_task("notifier", stop, notifier);
        let maintenance = queries.source.get_archive().clone().run_maintenance();
        self.supervisor.spawn_task("archive maintenance task", stop, maintenance);
    }

    async fn load_hub(
        &self,
        term: Term,
        events: mpsc::Sender<ReconcileEvent>,
        shutdown: CancellationToken,
    ) -> Result<Hub, Error> {
        let options = Arc::new(self.options.clone());
        let keys = self.keys.clone();
        let store = self.store.with_term(term).await?;
        let source = self.source.with_archive(Archive::load(store.clone(), keys.clone(), shutdown.clone()).await?);
        // A `--keys-file` exists before the first start too, so it is no evidence of data loss. An agent's first fetch
        // then reveals a loss before it gets a bundle.
        let sequence_log = Arc::new(SequenceLog::load(&store, options.storage.keys_file.is_none()).await?);
        let members = Arc::new(Members::load(&store).await?);
        let authenticator = Authenticator::new(&self.get_admin_file(), store.clone(), options.oidc.clone())?;
        let state = Arc::new(SharedState::new(options.clone(), members.clone(), sequence_log.clone()));
        let enrollment = EnrollmentService {
            keys: keys.clone(),
            store: store.clone(),
            members: members.clone(),
            sequence_log: sequence_log.clone(),
            changes: state.changes.clone(),
            credential_lifetime: options.credential_lifetime,
        };
        let agents = AgentService {
            keys: keys.clone(),
            store: store.clone(),
            sequence_log: sequence_log.clone(),
            state: state.clone(),
            generator: ValueGenerator::new(self.builder.clone(), source.get_archive().clone()),
        };
        let tracker = SourceTracker::new(self.builder.clone(), options.poll);
        let queries = QueryContext { state, members, sequence_log, store, source, tracker };
        let commands = CommandService::new(queries.clone(), events);
        Ok(Hub { options, keys, authenticator, queries, commands, enrollment, agents, shutdown })
    }
}
