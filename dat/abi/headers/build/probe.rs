//! Two programs, in C and in Rust, that print the same lines if the languages agree on the ABI.

use syn::{Expr, Type};

use crate::c::{field_name, is_nested, nested_fields};
use crate::model::{Api, Kind};

enum Fact<'a> {
    /// Size and alignment.
    Type(&'a str),
    /// Offset and size. The path differs where C has an unnamed union, or Rust a keyword.
    Field {
        record: &'a str,
        c: String,
        rust: String,
    },
    Number(&'a str),
    Text(&'a str),
}

fn facts(api: &Api) -> Vec<Fact<'_>> {
    let mut facts = Vec::new();
    for item in api.items.iter().filter(|item| !is_nested(&item.name)) {
        let name = item.name.as_str();
        match &item.kind {
            Kind::Constant(_, Expr::Struct(_)) => {}
            Kind::Constant(Type::Reference(_), _) => facts.push(Fact::Text(name)),
            Kind::Constant(..) => facts.push(Fact::Number(name)),
            Kind::Alias(_) => facts.push(Fact::Type(name)),
            Kind::Enum { values, .. } => {
                facts.push(Fact::Type(name));
                facts.extend(values.iter().map(|(name, _)| Fact::Number(name)));
            }
            Kind::Record { fields, .. } => {
                facts.push(Fact::Type(name));
                for field in fields {
                    let (c, rust) = (field_name(field), &field.name);
                    match nested_fields(api, field) {
                        None => facts.push(Fact::Field { record: name, c: c.into(), rust: rust.clone() }),
                        Some(members) => facts.extend(members.iter().map(|member| Fact::Field {
                            record: name,
                            c: format!("{c}.{}", member.name).trim_start_matches('.').into(),
                            rust: format!("{rust}.{}", member.name),
                        })),
                    }
                }
            }
        }
    }
    facts
}

/// A program that prints the facts. rudapl's own names are left out where the headers lack them.
pub fn in_c(api: &Api, folder: &str) -> String {
    let mut text = format!("#include <netinet/in.h>\n#include <{folder}/udat.h>\n");
    if folder == "dat2" {
        text += "#include <dat2/dat_registry.h>\n#include <dat2/dat_ib_extensions.h>\n\
                 #ifdef RUDAPL\n\
                 #include <dat2/dat_rudapl_extensions.h>\n#endif\n";
    }
    text += "int main(void) {\n";
    for fact in facts(api) {
        let line = match fact {
            Fact::Type(name) => {
                format!("printf(\"{name} size %zu align %zu\\n\", sizeof({name}), _Alignof({name}));")
            }
            Fact::Field { record, c, .. } => format!(
                "printf(\"{record}.{c} at %zu size %zu\\n\", offsetof({record}, {c}), sizeof((({record} *)0)->{c}));"
            ),
            Fact::Number(name) => format!("printf(\"{name} = %lld\\n\", (long long)({name}));"),
            Fact::Text(name) => format!("printf(\"{name} = %s\\n\", {name});"),
        };
        text +=
            &if line.contains("RUDAPL") { format!("#ifdef RUDAPL\n{line}\n#endif\n") } else { line + "\n" };
    }
    text + "return 0;\n}\n"
}

/// An array of the same lines.
pub fn in_rust(api: &Api) -> String {
    let line = |fact| match fact {
        Fact::Type(name) => format!("type_::<{name}>({name:?}),\n"),
        Fact::Field { record, c, rust } => {
            format!(
                "field(\"{record}.{c}\", offset_of!({record}, {rust}), |r: &{record}| &raw const r.{rust}),\n"
            )
        }
        Fact::Number(name) => format!("number({name:?}, {name} as i64),\n"),
        Fact::Text(name) => format!("text({name:?}, {name}),\n"),
    };
    format!("[\n{}]\n", facts(api).into_iter().map(line).collect::<String>())
}
