// Fills a message from a YAML tree by reflection, and enforces the rules of proto/rules.proto.
#pragma once

#include "core/spec/problems.h"
#include "core/spec/schema.h"
#include "core/spec/yaml.h"

namespace paceline::spec {

// Goes on after a problem, so `message` gets every value that is valid by itself, and `problems`
// learns which fields were given and which were unreadable.
//
// A null value leaves its field out, as in Kubernetes, except that it chooses a member of a oneof:
// `adam:` alone is Adam with its defaults.
void Bind(const Node& mapping, Message& message, Problems& problems);

}  // namespace paceline::spec
