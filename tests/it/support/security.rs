//! TLS, gossip encryption and default-deny ACLs for a test's Consul.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Agent, Site, binary, eventually};

// Every secret of a test has this in it, or is a login's token. None may ever be shown.
pub const SECRET: &str = "5ec7e700";
/// What the tests themselves, and the applications in them, call Consul with.
pub const ROOT_TOKEN: &str = "5ec7e700-0000-4000-8000-000000000001";
pub const AGENT_TOKEN: &str = "5ec7e700-0000-4000-8000-000000000002";
pub const SIDECAR_TOKEN: &str = "5ec7e700-0000-4000-8000-000000000003";

/// With this set, every world is a secured one.
pub fn secured_run() -> bool {
    std::env::var_os("SECURED").is_some()
}

/// Writes `ca.pem`, and `cert.pem` with `key.pem` for every agent. The CA ends first, on 1 January of `year`.
pub fn issue_certificates(site: &Site, year: i32) {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "Test CA");
    (ca.is_ca, ca.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(year, 1, 1));
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let names: Vec<_> = (10..30).map(|host| site.ip(host)).chain(["server.dc1.consul".into()]).collect();
    let key = KeyPair::generate().unwrap();
    site.file("cert.pem", CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap().pem());
    site.file("key.pem", key.serialize_pem());
    site.file("ca.pem", ca.pem());
}

/// The plain HTTP port stays open, for the tests' own calls.
pub fn secured_config(site: &Site, tokens: Value) -> Value {
    json!({
        "encrypt": "dGhpcyBrZXkgaXMgZm9yIHRlc3RzIG9ubHkuLi4uLi4=", "ports": {"https": 8501},
        "ca_file": site.path("ca.pem"), "cert_file": site.path("cert.pem"), "key_file": site.path("key.pem"),
        "verify_outgoing": true, "verify_server_hostname": true, "primary_datacenter": "dc1",
        "acl": {"enabled": true, "default_policy": "deny", "down_policy": "extend-cache", "tokens": tokens}})
}

pub fn printed_policy(args: &[&str]) -> String {
    let output = binary().arg("policy").args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Agent {
    /// The agents get the rules that the official chart gives them, and the sidecar those that it prints.
    pub fn create_tokens(&self) {
        let agent_rules = r#"node_prefix "" { policy = "write" } service_prefix "" { policy = "read" }"#;
        for (name, rules, token) in
            [("agent", agent_rules, AGENT_TOKEN), ("tender", &printed_policy(&[]), SIDECAR_TOKEN)]
        {
            // Servers take a moment to turn the ACL system on.
            eventually("a policy", || {
                self.call(Method::PUT, "acl/policy", &json!({"Name": name, "Rules": rules})).0 == 200
            });
            self.create_token(token, name);
        }
    }

    pub fn create_token(&self, secret: &str, policy: &str) {
        self.put("acl/token", json!({"SecretID": secret, "Policies": [{"Name": policy}]}));
    }

    pub fn revoke(&self, secret: &str) {
        let accessor = self.get(&format!("acl/token/self?consistent&token={secret}"))["AccessorID"].take();
        assert_eq!(
            self.call(Method::DELETE, &format!("acl/token/{}", accessor.as_str().unwrap()), &Value::Null).0,
            200
        );
    }

    pub fn set_rules(&self, policy: &str, rules: &str) {
        let policies = self.get("acl/policies");
        let id = &policies.as_array().unwrap().iter().find(|each| each["Name"] == policy).unwrap()["ID"];
        self.put(&format!("acl/policy/{}", id.as_str().unwrap()), json!({"Name": policy, "Rules": rules}));
    }
}
