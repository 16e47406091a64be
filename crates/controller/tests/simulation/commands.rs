//! marline's commands, with their own planners and loops, and an admin's single writes. Each runs to its end while
//! nothing else happens.

use std::pin::pin;

use bundle_schema::Bundle;
use futures::FutureExt;
use marline_client::commands::{self, Install, InstallError};
use marline_client::{Snapshot, writer};
use marline_model::typed::{Crd, Csv};
use marline_model::{Action, View, Write, names};
use marline_plan::install::{Request, rollback};
use marline_plan::{Lineage, uninstall};
use marline_subscription::subscribe;
use serde_json::json;

use crate::connection::Connection;
use crate::releases::NAMESPACE;
use crate::simulation::Simulation;
use crate::{Checked, catalog};

impl Simulation {
    /// `marline install`.
    pub fn install(&mut self, bundle: &Bundle) -> Checked {
        self.try_install(bundle)?.map_or(Ok(()), Err)
    }

    /// Returns why it is refused, if it is.
    pub fn try_install(&mut self, bundle: &Bundle) -> Result<Option<String>, String> {
        let (request, now) = (&Request { namespace: NAMESPACE.into(), ..Request::default() }, self.cluster.now);
        let now = &move || now;
        let steps = match self.run_command(async |server| Install { server, bundle, request, now }.plan().await)? {
            Err(refusal @ InstallError::Refused(_)) => return Ok(Some(refusal.to_string())),
            planned => planned.map_err(|error| error.to_string())?.steps,
        };
        if !steps.is_empty() {
            self.promises.admit(&json!(bundle.csv));
        }
        let written =
            self.run_command(async |server| Install { server, bundle, request, now }.carry_out(steps, |_| {}).await)?;
        written.map(|()| None).map_err(|error| format!("the install stops half way: {error}"))
    }

    /// Publishes a release in the catalog, and runs `marline subscribe`, which writes nothing the second time.
    pub fn publish(&mut self, bundle: &Bundle) -> Checked {
        self.published.add(bundle);
        self.promises.admit(&json!(bundle.csv));
        if self.cluster.get(&catalog::source_key()).is_none() {
            self.command(&Write::create(catalog::source()))?;
        }
        let request = subscribe::Request {
            package: catalog::PACKAGE,
            channel: None,
            range: None,
            is_manual: false,
            source: None,
            namespace: Some(NAMESPACE),
            default_namespace: "default",
            targets: &[],
        };
        let (_, writes) = self.consult(|view| subscribe::plan(&request, &[catalog::offer()], view))??;
        writes.iter().try_for_each(|write| self.command(write))
    }

    /// `marline rollback`.
    pub fn roll_back(&mut self) -> Checked {
        let rollback =
            self.consult(|view| rollback::plan(&lineage(view), view))?.ok_or("there is no upgrade to undo")?;
        let warnings = self.run_command(async |server| commands::roll_back(server, &rollback, |_| {}).await)??;
        warnings.into_iter().next().map_or(Ok(()), Err)
    }

    /// `marline uninstall`. The model has no objects to rewrite, so a migration is only its last write.
    pub fn uninstall(&mut self) -> Checked {
        let migration =
            |crd: &Crd| Write::to(crd, Action::Status(json!({ "storedVersions": [crd.spec().storage_version()] })));
        let writes: Vec<_> = self.consult(|view| {
            let plan = uninstall::plan(&lineage(view), view);
            let crds = plan.crds.iter().filter_map(|key| view.find(key)).filter(|crd| uninstall::needs_migration(crd));
            crds.map(migration).chain(plan.objects.iter().filter_map(|key| Write::delete(view.get(key)?))).collect()
        })?;
        writes.iter().try_for_each(|write| self.command(write))
    }

    /// A write with an admin's rights.
    pub fn command(&mut self, write: &Write) -> Checked {
        self.run_command(async |server| writer::write(server, write).await)?
            .map(drop)
            .map_err(|error| format!("cannot {write}: {error}"))
    }

    /// Calls a planner on all that the cluster has now, until it has been given all that it asks for.
    pub fn consult<T>(&mut self, planner: impl Fn(&View) -> T) -> Result<T, String> {
        self.run_command(async |server| Snapshot::whole(server).await?.plan(planner).await)?
            .map_err(|error| error.to_string())
    }

    fn run_command<T>(&mut self, command: impl AsyncFnOnce(&Connection) -> T) -> Result<T, String> {
        let connection = Connection::open(names::INSTALL_MANAGER, &self.cluster);
        let mut running = pin!(command(&connection));
        loop {
            if let Some(result) = running.as_mut().now_or_never() {
                return Ok(result);
            }
            while let Some(call) = connection.next_call() {
                self.serve(call, None)?;
            }
        }
    }
}

/// That of the newest CSV.
fn lineage<'a>(view: &View<'a>) -> Lineage<'a> {
    let newest = view.list::<Csv>(NAMESPACE).into_iter().max_by_key(|csv| csv.version());
    Lineage::of(newest.unwrap(), view)
}
