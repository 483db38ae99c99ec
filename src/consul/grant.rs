//! The ACL objects that give a login its policy. Only `consul-tender policy` makes these calls.

use std::fmt;

use reqwest::Method;
use serde_json::{Map, Value, json};

use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{Purpose, Result};
use crate::util::json::Item;

const READ: Purpose = Purpose { what: "read the ACLs", needs: "acl:read" };
const WRITE: Purpose = Purpose { what: "write the ACLs", needs: "acl:write" };
const DESCRIPTION: &str = "For the consul-tender sidecar";
/// The longest that Consul allows, as it writes that.
const LOGIN_LIFE: &str = "24h0m0s";
/// Consul puts a login's meta into its token's description.
const OUR_LOGIN: &str = r#""component":"consul-tender""#;

/// Whole, because an update replaces every field.
type Object = Map<String, Value>;

pub enum Change {
    Created,
    Updated,
    Unchanged,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
        })
    }
}

fn text<'a>(object: &'a Object, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}

fn is_ours(object: &Object) -> bool {
    text(object, "Description") == DESCRIPTION
}

impl Consul {
    pub async fn has_auth_method(&self, name: &str) -> Result<bool> {
        Ok(self.find("auth-methods", &[("Name", name)]).await?.is_some())
    }

    /// Makes `name` an auth method that takes the logins that `original` does, and whose tokens expire. `None` if
    /// that name is another's.
    pub async fn copy_auth_method(&self, original: &str, name: &str) -> Result<Option<Change>> {
        let read = async |name| self.read::<Object>(Call::get(READ, "v1/acl/auth-method").of(name)).await;
        let mut copy = read(original).await?;
        copy.retain(|field, _| matches!(&**field, "Type" | "Config" | "TokenLocality"));
        for (field, value) in [("Name", name), ("Description", DESCRIPTION), ("MaxTokenTTL", LOGIN_LIFE)] {
            copy.insert(field.into(), value.into());
        }
        if !self.has_auth_method(name).await? {
            return self.create("auth-method", copy.into()).await.map(Some);
        }
        match read(name).await? {
            found if !is_ours(&found) => Ok(None),
            found if found.get("Config") == copy.get("Config") => Ok(Some(Change::Unchanged)),
            _ => {
                let update = Call::put(WRITE, "v1/acl/auth-method").of(name).json(&copy);
                self.write(update).await.map(|()| Some(Change::Updated))
            }
        }
    }

    /// Removes the rules of an auth method that we have made for this role. Returns how many there were.
    pub async fn remove_binding_rules(&self, method: &str, role: &str) -> Result<usize> {
        let fields = [("AuthMethod", method), ("BindName", role), ("Description", DESCRIPTION)];
        self.remove("binding-rule", self.all("binding-rules", &fields).await?).await
    }

    /// Removes all that a grant of this name has made, and the sidecars' logins. Returns how many of each kind.
    /// The role goes last but for the policy, so that a second run finds what a failed one has left.
    pub async fn revoke(&self, name: &str) -> Result<[(&'static str, usize); 5]> {
        let (named, roles) = ([("Name", name)], self.all("roles", &[("Name", name)]).await?);
        let rules = self.all("binding-rules", &[("BindType", "role"), ("BindName", name)]).await?;
        let rules = self.remove("binding-rule", rules).await?;
        let mut logins = 0;
        for role in &roles {
            let call = Call::get(READ, "v1/acl/tokens").query("role", text(role, "ID"));
            let ours = self.select(call, |token| text(token, "Description").contains(OUR_LOGIN)).await?;
            logins += self.remove("token", ours).await?;
        }
        let methods = self.all("auth-methods", &[("Name", name), ("Description", DESCRIPTION)]).await?;
        Ok([
            ("binding rule", rules),
            ("login", logins),
            ("auth method", self.remove("auth-method", methods).await?),
            ("role", self.remove("role", roles).await?),
            ("policy", self.remove("policy", self.all("policies", &named).await?).await?),
        ])
    }

    /// The names that `--grant` has been given.
    pub async fn grants(&self) -> Result<Vec<String>> {
        let policies = self.select(Call::get(READ, "v1/acl/policies"), is_ours).await?;
        Ok(policies.iter().map(|policy| text(policy, "Name").into()).collect())
    }

    pub async fn put_policy(&self, name: &str, rules: &str) -> Result<Change> {
        let Some(listed) = self.find("policies", &[("Name", name)]).await? else {
            return self
                .create("policy", json!({"Name": name, "Rules": rules, "Description": DESCRIPTION}))
                .await;
        };
        // The list leaves out the rules.
        let policy: Object = self.read(Call::get(READ, "v1/acl/policy").of(text(&listed, "ID"))).await?;
        self.update("policy", policy, "Rules", rules.into()).await
    }

    /// A role with the policy of the same name, beside any others that it has.
    pub async fn put_role(&self, name: &str) -> Result<Change> {
        let ours = json!({"Name": name});
        let Some(role) = self.find("roles", &[("Name", name)]).await? else {
            return self
                .create("role", json!({"Name": name, "Policies": [ours], "Description": DESCRIPTION}))
                .await;
        };
        let mut policies = role.get("Policies").and_then(Value::as_array).cloned().unwrap_or_default();
        if !policies.iter().any(|policy| policy.get("Name") == ours.get("Name")) {
            policies.push(ours);
        }
        self.update("role", role, "Policies", policies.into()).await
    }

    pub async fn put_binding_rule(&self, method: &str, selector: &str, role: &str) -> Result<Change> {
        let fields =
            [("AuthMethod", method), ("Selector", selector), ("BindType", "role"), ("BindName", role)];
        if self.find("binding-rules", &fields).await?.is_some() {
            return Ok(Change::Unchanged);
        }
        self.create("binding-rule", fields.into_iter().chain([("Description", DESCRIPTION)]).collect()).await
    }

    async fn find(&self, list: &str, fields: &[(&str, &str)]) -> Result<Option<Object>> {
        Ok(self.all(list, fields).await?.pop())
    }

    async fn all(&self, list: &str, fields: &[(&str, &str)]) -> Result<Vec<Object>> {
        let matches = |object: &Object| fields.iter().all(|(field, value)| text(object, field) == *value);
        self.select(Call::get(READ, "v1/acl").of(list), matches).await
    }

    async fn select(&self, list: Call, matches: impl Fn(&Object) -> bool) -> Result<Vec<Object>> {
        let add =
            |found: &mut Vec<Object>, item: Item| item.decode().map(|one| found.extend(one.filter(&matches)));
        Ok(self.fold(list, None, Vec::new, add).await?.0)
    }

    async fn remove(&self, kind: &str, objects: Vec<Object>) -> Result<usize> {
        for object in &objects {
            let key = ["AccessorID", "ID", "Name"].into_iter().find_map(|field| object.get(field)?.as_str());
            self.write_if_found(
                Call::new(WRITE, Method::DELETE, "v1/acl").of(kind).of(key.unwrap_or_default()),
            )
            .await?;
        }
        Ok(objects.len())
    }

    async fn create(&self, kind: &str, object: Value) -> Result<Change> {
        self.write(Call::put(WRITE, "v1/acl").of(kind).json(&object)).await.map(|()| Change::Created)
    }

    async fn update(&self, kind: &str, mut object: Object, field: &str, value: Value) -> Result<Change> {
        if object.insert(field.into(), value.clone()) == Some(value) {
            return Ok(Change::Unchanged);
        }
        let call = Call::put(WRITE, "v1/acl").of(kind).of(text(&object, "ID"));
        self.write(call.json(&object)).await.map(|()| Change::Updated)
    }
}
