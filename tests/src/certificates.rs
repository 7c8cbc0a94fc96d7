//! A certificate authority that lasts for one test.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

use crate::scratch;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn named(name: &str) -> Authority {
        let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        let folder = scratch::folder();
        fs::write(folder.path().join("root.crt"), parameters.self_signed(&key).unwrap().pem()).unwrap();
        Authority { issuer: Issuer::new(parameters, key), folder }
    }

    /// The value for `sslrootcert`.
    pub fn root_file(&self) -> String {
        self.folder.path().join("root.crt").display().to_string()
    }

    /// A server's certificate and key, as PEM.
    pub(crate) fn issue(&self, host: &str) -> (String, String) {
        let (mut parameters, key) = (CertificateParams::new([host.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        parameters.distinguished_name.push(DnType::CommonName, host);
        (parameters.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem())
    }
}
