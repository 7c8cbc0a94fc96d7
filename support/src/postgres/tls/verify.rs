//! Checking a server's certificate.
//!
//! The web's rules refuse three things that PostgreSQL's manual teaches and libpq accepts: a self-signed
//! certificate that is its own root, a version 1 certificate, and a host name given only as the common name.
//! They also trust a root whatever it says of itself, which libpq does not.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, ServerName, SignatureVerificationAlgorithm, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub struct Verifier {
    /// With none, any certificate will do and TLS only hides the traffic.
    pub trust: Option<Trust>,
    pub check_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub struct Trust {
    roots: Vec<Certificate>,
    /// None if no root may sign.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// Only `chains` consults revocation lists, so with one nothing is accepted without it.
    revocable: bool,
}

impl Trust {
    pub fn new(
        roots: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let (mut store, revocable, now) = (RootCertStore::empty(), !revocations.is_empty(), UnixTime::now());
        let (ders, roots): (Vec<_>, Vec<_>) = roots.iter().filter_map(|der| Some((der, parse(der).ok()?))).unzip();
        if roots.is_empty() {
            return Err(VerifierBuilderError::NoRootAnchors);
        }
        let signers = ders.into_iter().zip(&roots).filter(|(_, root)| may_sign(root, now));
        store.add_parsable_certificates(signers.map(|(der, _)| der.clone()));
        let chains = (!store.is_empty()).then(|| {
            let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider);
            builder.with_crls(revocations).enforce_revocation_expiration().build()
        });
        Ok(Self { roots, chains: chains.transpose()?, revocable })
    }

    /// Whether a root vouches directly for a certificate of a kind that `chains` cannot judge.
    fn vouches_for(&self, certificate: &Certificate, algorithms: &WebPkiSupportedAlgorithms, now: UnixTime) -> bool {
        self.roots.contains(certificate)
            || certificate.tbs_certificate.version == Version::V1
                && self.roots.iter().any(|root| may_sign(root, now) && issued(root, certificate, algorithms))
    }

    /// Every certificate that may be above this one, going by names alone.
    fn above(&self, certificate: &Certificate, intermediates: &[CertificateDer]) -> Result<Vec<Certificate>, Error> {
        let mut rest = intermediates.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        rest.extend(self.roots.iter().cloned());
        let (mut above, mut issuers) = (Vec::new(), vec![certificate.tbs_certificate.issuer.clone()]);
        while let Some(issuer) = issuers.pop() {
            for found in rest.extract_if(.., |other| other.tbs_certificate.subject == issuer) {
                issuers.push(found.tbs_certificate.issuer.clone());
                above.push(found);
            }
        }
        Ok(above)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::*;
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let certificate = parse(der)?;
        let verify =
            |chains: &Arc<WebPkiServerVerifier>| chains.verify_server_cert(der, intermediates, name, ocsp, now);
        match trust.chains.as_ref().map_or(Err(UnknownIssuer.into()), verify) {
            // The name is looked at only once the chain is found good.
            Ok(_) | Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {}
            Err(_) if !trust.revocable && trust.vouches_for(&certificate, &self.algorithms, now) => {
                check_dates(&certificate, now)?;
            }
            Err(Error::InvalidCertificate(Other(_))) if !trust.revocable => return Err(UnknownIssuer.into()),
            Err(error @ Error::InvalidCertificate(UnknownIssuer)) => {
                trust.above(&certificate, intermediates)?.iter().try_for_each(|above| check_dates(above, now))?;
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        let named = || ParsedCertificate::try_from(der).and_then(|parsed| verify_server_name(&parsed, name)).is_ok();
        let allowed = || {
            let above = trust.above(&certificate, intermediates);
            above.is_ok_and(|above| above.iter().all(|authority| may_name(authority, &name.to_str())))
        };
        match !self.check_name || named() || has_common_name(&certificate, name) && allowed() {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(NotValidForName.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(der)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| signed_by(&certificate, *algorithm, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key =
            parse(der)?.tbs_certificate.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn parse(der: &CertificateDer) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// Whether it is an authority, and in date.
fn may_sign(root: &Certificate, now: UnixTime) -> bool {
    let authority = &root.tbs_certificate;
    let (Ok(constraints), Ok(usage)) = (authority.get::<BasicConstraints>(), authority.get::<KeyUsage>()) else {
        return false;
    };
    let is_authority = match constraints {
        Some((_, constraints)) => constraints.ca,
        None => (authority.version == Version::V1 || usage.is_some()) && authority.subject == authority.issuer,
    };
    is_authority && usage.is_none_or(|(_, usage)| usage.key_cert_sign()) && check_dates(root, now).is_ok()
}

/// Whether an authority's limits on host names let a common name stand for `host`. `chains` holds only alternative
/// names to those limits.
fn may_name(authority: &Certificate, host: &str) -> bool {
    let Ok(limits) = authority.tbs_certificate.get::<NameConstraints>() else { return false };
    let Some((_, limits)) = limits else { return true };
    let host = host.to_ascii_lowercase();
    let within = |subtree: GeneralSubtree| {
        let GeneralName::DnsName(domain) = subtree.base else { return None };
        let domain = domain.as_str().to_ascii_lowercase();
        let whole_labels = |rest: &str| rest.is_empty() || rest.ends_with('.') || domain.starts_with('.');
        Some(domain.is_empty() || host.strip_suffix(&domain).is_some_and(whole_labels))
    };
    let any_holds = |subtrees: Option<Vec<GeneralSubtree>>| subtrees.into_iter().flatten().filter_map(within).max();
    any_holds(limits.permitted_subtrees) != Some(false) && any_holds(limits.excluded_subtrees) != Some(true)
}

/// Whether `root` has no limits on names, and signed `certificate`.
fn issued(root: &Certificate, certificate: &Certificate, algorithms: &WebPkiSupportedAlgorithms) -> bool {
    let authority = &root.tbs_certificate;
    let (Ok(message), Some(signature)) = (certificate.tbs_certificate.to_der(), certificate.signature.as_bytes())
    else {
        return false;
    };
    matches!(authority.get::<NameConstraints>(), Ok(None))
        && authority.subject == certificate.tbs_certificate.issuer
        && algorithms.all.iter().any(|algorithm| {
            is_algorithm(&certificate.signature_algorithm, &algorithm.signature_alg_id())
                && signed_by(root, *algorithm, &message, signature)
        })
}

fn signed_by(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
        && key
            .subject_public_key
            .as_bytes()
            .is_some_and(|key| algorithm.verify_signature(key, message, signature).is_ok())
}

/// rustls names an algorithm by the contents of its DER sequence.
fn is_algorithm(algorithm: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    algorithm.to_der().is_ok_and(|der| AnyRef::from_der(&der).is_ok_and(|sequence| sequence.value() == contents))
}

/// The common name counts only when no alternative name is of the host's kind.
fn has_common_name(certificate: &Certificate, host: &ServerName) -> bool {
    let Ok(alternatives) = certificate.tbs_certificate.get::<SubjectAltName>() else { return false };
    let overruled = alternatives.iter().flat_map(|(_, names)| &names.0).any(|name| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
        _ => matches!(name, GeneralName::DnsName(_)),
    });
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let Some(common) = attributes.find(|attribute| attribute.oid == COMMON_NAME).filter(|_| !overruled) else {
        return false;
    };
    let (common, text) = (common.value.value(), host.to_str());
    match (common.strip_prefix(b"*."), host, text.split_once('.')) {
        (Some(domain), ServerName::DnsName(_), Some((_, parent))) => domain.eq_ignore_ascii_case(parent.as_bytes()),
        _ => common.eq_ignore_ascii_case(text.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, IsCa, Issuer, KeyPair};

    use super::*;

    fn described(common_name: &str, alternatives: &[&str], authority: bool) -> CertificateParams {
        let mut params =
            CertificateParams::new(alternatives.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        if authority {
            params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        }
        params
    }

    fn verify(root: &rcgen::Certificate, server: &rcgen::Certificate, host: Option<&str>) -> Result<(), Error> {
        verify_with(vec![], root, server, host)
    }

    fn verify_with(
        revocations: Vec<CertificateRevocationListDer<'static>>,
        root: &rcgen::Certificate,
        server: &rcgen::Certificate,
        host: Option<&str>,
    ) -> Result<(), Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let trust = Some(Trust::new(vec![root.der().clone()], revocations, provider).unwrap());
        let name = ServerName::try_from(host.unwrap_or("unchecked")).unwrap();
        Verifier { trust, check_name: host.is_some(), algorithms }
            .verify_server_cert(server.der(), &[], &name, &[], UnixTime::now())
            .map(drop)
    }

    #[test]
    fn a_certificate_needs_a_trusted_signer_and_the_right_name() {
        let (key, params) = (KeyPair::generate().unwrap(), described("authority", &[], true));
        let root = params.self_signed(&key).unwrap();
        let impostor = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let issuer = Issuer::new(params, key);
        let sign = |params: CertificateParams| params.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
        let wrong_name = Err(CertificateError::NotValidForName.into());

        let modern = sign(described("common", &["db.test"], false));
        assert_eq!(verify(&root, &modern, Some("db.test")), Ok(()));
        assert_eq!(verify(&root, &modern, None), Ok(()));
        assert_eq!(verify(&root, &modern, Some("common")), wrong_name);
        assert!(verify(&impostor, &modern, None).is_err());

        let common_only = sign(described("*.db.test", &[], false));
        assert_eq!(verify(&root, &common_only, Some("a.DB.test")), Ok(()));
        assert_eq!(verify(&root, &common_only, Some("a.b.db.test")), wrong_name);
    }

    /// A root, a certificate that it signed with only a common name, and the means to sign more.
    fn family(root: CertificateParams, host: &str) -> (rcgen::Certificate, rcgen::Certificate, Issuer<'_, KeyPair>) {
        let key = KeyPair::generate().unwrap();
        let (root, issuer) = (root.self_signed(&key).unwrap(), Issuer::new(root, key));
        (root, described(host, &[], false).signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap(), issuer)
    }

    #[test]
    fn a_root_must_be_an_authority_and_in_date() {
        let mut expired = described("authority", &[], true);
        expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let mut plain = described("authority", &[], false);
        plain.is_ca = IsCa::ExplicitNoCa;
        for (params, error) in [(expired, CertificateError::Expired), (plain.clone(), CertificateError::UnknownIssuer)]
        {
            let (root, server, _) = family(params, "db.test");
            assert_eq!(verify(&root, &server, None), Err(error.into()));
        }
        let (own, ..) = family(plain, "db.test");
        assert_eq!(verify(&own, &own, Some("authority")), Ok(()));
    }

    #[test]
    fn a_common_name_keeps_to_the_limits_of_its_authority() {
        let subtree = |domain: &str| vec![rcgen::GeneralSubtree::DnsName(domain.into())];
        let mut params = described("authority", &[], true);
        params.name_constraints = Some(rcgen::NameConstraints {
            permitted_subtrees: subtree("in.test"),
            excluded_subtrees: subtree("not.in.test"),
        });
        for (host, good) in [("db.IN.test", true), ("db.test", false), ("bin.test", false), ("a.not.in.test", false)] {
            let (root, server, _) = family(params.clone(), host);
            assert_eq!(verify(&root, &server, Some(host)).is_ok(), good, "{host}");
        }
    }

    #[test]
    fn a_revocation_list_must_be_in_date() {
        let (root, server, issuer) = family(described("authority", &[], true), "db.test");
        for (year, good) in [(4000, true), (2002, false)] {
            let list = rcgen::CertificateRevocationListParams {
                this_update: rcgen::date_time_ymd(2001, 1, 1),
                next_update: rcgen::date_time_ymd(year, 1, 1),
                crl_number: 1.into(),
                issuing_distribution_point: None,
                revoked_certs: vec![],
                key_identifier_method: rcgen::KeyIdMethod::Sha256,
            };
            let list = list.signed_by(&issuer).unwrap().der().clone();
            assert_eq!(verify_with(vec![list], &root, &server, None).is_ok(), good, "{year}");
        }
    }

    #[test]
    fn a_self_signed_certificate_is_its_own_root_until_it_expires() {
        let make = |params: &CertificateParams| params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let mut params = described("db.test", &[], true);
        let (own, other) = (make(&params), make(&params));
        assert_eq!(verify(&own, &own, Some("db.test")), Ok(()));
        assert_eq!(verify(&other, &own, None), Err(CertificateError::UnknownIssuer.into()));
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let expired = make(&params);
        assert_eq!(verify(&expired, &expired, None), Err(CertificateError::Expired.into()));
    }
}
