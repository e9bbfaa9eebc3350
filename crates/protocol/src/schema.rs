//! Declares requests, and describes them all as one JSON Schema, from which the GUI's types are made.

use schemars::JsonSchema;

use crate::Method;

/// Ties each struct of parameters to its name, its reply and who may send it. A file has one such block,
/// and [`each_method`] lists the files.
macro_rules! methods {
    ($($(#[$doc:meta])* $access:ident $name:literal: $params:ident { $($fields:tt)* } -> $reply:ty;)+) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            pub struct $params { $($fields)* }

            impl $crate::Method for $params {
                const NAME: &str = $name;
                const ACCESS: $crate::Access = $crate::Access::$access;
                type Reply = $reply;
            }
        )+

        pub(crate) fn visit(visitor: &mut impl $crate::MethodVisitor) {
            $(visitor.method::<$params>();)+
        }
    };
}
pub(crate) use methods;

pub trait MethodVisitor {
    fn method<M: Method<Reply: JsonSchema> + JsonSchema>(&mut self);
}

pub fn each_method(visitor: &mut impl MethodVisitor) {
    crate::methods::visit(visitor);
    crate::capabilities::visit(visitor);
    crate::jobs::visit(visitor);
    crate::settings::visit(visitor);
    crate::grants::visit(visitor);
    crate::moving::visit(visitor);
    crate::tasks::visit(visitor);
    crate::wakeups::visit(visitor);
    crate::web::visit(visitor);
}

#[cfg(test)]
mod tests {
    use schemars::SchemaGenerator;
    use schemars::generate::SchemaSettings;
    use serde_json::{Map, Value, json};

    use super::*;
    use crate::{Notification, RpcError};

    const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/protocol.schema.json");

    struct Schema {
        types: SchemaGenerator,
        methods: Map<String, Value>,
    }

    fn object(properties: Value) -> Value {
        let required: Vec<_> = properties.as_object().unwrap().keys().cloned().collect();
        json!({"type": "object", "properties": properties, "required": required})
    }

    impl MethodVisitor for Schema {
        fn method<M: Method<Reply: JsonSchema> + JsonSchema>(&mut self) {
            let (params, result) = (self.types.subschema_for::<M>(), self.types.subschema_for::<M::Reply>());
            let parts = json!({"access": {"const": M::ACCESS}, "params": params, "result": result});
            self.methods.insert(M::NAME.into(), object(parts));
        }
    }

    #[test]
    fn the_published_schema_is_current() {
        let mut schema = Schema { types: SchemaSettings::draft07().into_generator(), methods: Map::new() };
        each_method(&mut schema);
        let Schema { mut types, methods } = schema;
        let mut whole = object(json!({
            "methods": object(methods.into()),
            "notification": types.subschema_for::<Notification>(),
            "capability_notice": types.subschema_for::<crate::CapabilityNotice>(),
            "error": types.subschema_for::<RpcError>(),
        }));
        whole["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        whole["title"] = "Rutter".into();
        whole["definitions"] = types.take_definitions(true).into();
        let text = format!("{whole:#}\n");
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(FILE, &text).unwrap();
        }
        let published = std::fs::read_to_string(FILE).unwrap();
        assert!(published == text, "run: UPDATE_SCHEMA=1 cargo test -p rutter-protocol");
    }
}
