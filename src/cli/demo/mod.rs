//! `heddle demo`: the real server on the bundled ticket assistant, and a client that walks one
//! ticket through it over HTTP.

pub mod desk;
mod project;
mod walk;

use console::style;

use super::output::{note, say};
use crate::server::Server;
use crate::yaml::Environment;

pub async fn run(listen: &str) -> anyhow::Result<()> {
    let stop = super::stop_signal()?;
    let desk = format!("http://{}", desk::spawn(([127, 0, 0, 1], 0).into())?);
    let (project, about_model) = project::load_project(&Environment::of_process(), &desk)?;
    let scratch = tempfile::Builder::new().prefix("heddle-demo-").tempdir()?;
    let server =
        Server::start(project, listen, &format!("sqlite://{}", scratch.path().join("demo.db").display())).await?;
    let url = format!("http://{}", server.address);
    say!(
        "{} is serving the ticket assistant at {url}, with a pretend service desk.\nOpen {url}/ in a browser for the console, where you can watch and approve.\n{about_model}\n",
        style("Heddle").bold()
    );
    server
        .run(async {
            let walk = async {
                if let Err(error) = walk::ticket(&url, &desk).await {
                    note!("error: {error:#}");
                }
                say!("\nStill serving. Press Ctrl-C to stop; the demo's data is then removed.");
                std::future::pending().await
            };
            tokio::select! {
                () = stop => {}
                () = walk => {}
            }
        })
        .await?;
    Ok(())
}
