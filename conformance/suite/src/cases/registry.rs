//! The registry: finding, listing and adding providers.

use crate::fixture::*;

cases!(
    #[case(Required, "IA-1")]
    fn open_needs_the_name_and_version() {
        let how = Open::at(Site::Near);
        Open { name: "dat-conformance-no-such-ia", ..how }.open().fails(PROVIDER_NOT_FOUND);
        Open { version: (7, 0), ..how }.open().fails(PROVIDER_NOT_FOUND);
        Open { version: (2, 99), ..how }.open().fails(PROVIDER_NOT_FOUND);
        how.open()?.0.close(GRACEFUL)?;
    }

    #[case(Required, "IA-2")]
    fn list_reports_its_entries() {
        let (none, total) = list_providers(0);
        none.fails(INVALID_PARAMETER);
        assert!(total >= 0, "no count was stored");
        let entries = list_providers(total as usize + 1).0?;
        assert_eq!(entries.len(), total as usize);
        for entry in entries {
            assert!(
                !text(&entry.ia_name).is_empty() && entry.dapl_version_major > 0,
                "an entry is not filled"
            );
        }
    }

    /// DAT says INVALID_PARAMETER, but programs with a short array rely on the reference, which truncates.
    #[case(Ruling, "IA-2 APP-12 RULING-6")]
    fn short_list_is_truncated() {
        let all = list_providers(list_providers(0).1.max(1) as usize).0?;
        let (first, count) = list_providers(1);
        let names = |entries: &[DAT_PROVIDER_INFO]| {
            entries.iter().take(1).map(|entry| text(&entry.ia_name)).collect::<Vec<_>>()
        };
        assert_eq!(names(&first?), names(&all));
        assert_eq!(count as usize, all.len().min(1));
    }

    #[case(Required, "IA-15")]
    fn providers_can_be_added_and_removed() {
        let provider = OwnProvider::new(c"dat-conformance-own");
        let how = Open { name: "dat-conformance-own", ..Open::at(Site::Near) };
        how.open().fails(PROVIDER_NOT_FOUND);
        provider.add()?;
        provider.add().fails(PROVIDER_ALREADY_REGISTERED);
        how.open().fails(OwnProvider::OPEN_RESULT);
        provider.remove()?;
        how.open().fails(PROVIDER_NOT_FOUND);
        provider.remove().fails(PROVIDER_NOT_FOUND);
    }

    #[case(Required, "IA-16 V2-1")]
    fn providers_related_answers() {
        let name = Site::Near.ia_name();
        let available = provider().ha_supported != DAT_FALSE;
        let answer = providers_related(name, name)?;
        assert!(
            answer <= DAT_HA_CONFLICTING && (available || answer != DAT_HA_TRUE),
            "the answer is {answer}"
        );
        assert!(
            providers_related(name, "dat-conformance-no-such-ia").is_err(),
            "an unknown name was accepted"
        );
    }

    #[case(Required, "GEN-9")]
    fn strerror_names_type_and_subtype() {
        let (major, minor) = strerror(DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | DAT_INVALID_ARG3)?;
        assert!(major.contains("INVALID_PARAMETER") && minor.contains("ARG3"), "got {major} and {minor}");
        assert!(strerror(DAT_SUCCESS)?.0.contains("SUCCESS"));
        strerror(DAT_CLASS_ERROR | 0x0777_0000).fails(INVALID_PARAMETER);
    }

    #[case(Required, "GEN-9")]
    fn strerror_knows_every_code() {
        for code in (DAT_ABORT..=DAT_CONN_QUAL_UNAVAILABLE)
            .step_by(1 << 16)
            .chain([DAT_PORT_IN_USE, DAT_NOT_IMPLEMENTED])
        {
            assert!(
                strerror(DAT_CLASS_ERROR | code).is_ok_and(|text| !text.0.is_empty()),
                "no text for {code:#x}"
            );
        }
        for subtype in 1..=DAT_THREAD_SAFETY_NOT_FOUND {
            let text = strerror(DAT_CLASS_ERROR | DAT_INVALID_STATE | subtype);
            assert!(text.is_ok_and(|text| !text.1.is_empty()), "no text for subtype {subtype}");
        }
    }
);
