//! Asks Consul whether the sidecar's token could bring back the services that the journal would.

use crate::consul::Consul;
use crate::journal::Fates;
use crate::model::consul::Result;
use crate::util::text::quoted;

pub async fn vet(fates: &mut Fates, consul: &Consul) -> Result<()> {
    let names = Vec::from_iter(fates.values().flatten().map(|carried| &*carried.name));
    let denied = consul.denied("service", "write", &names).await?;
    for fate in fates.values_mut() {
        if let Some(carried) = fate.as_ref().ok().filter(|carried| denied.contains(&carried.name)) {
            *fate = Err(format!("the sidecar's Consul token may not register {}", quoted(&carried.name)));
        }
    }
    Ok(())
}
