#pragma once

namespace paceline::kube {

// The text of openapi.json, which the build embeds.
extern const char* const kOpenApiDocument;

}  // namespace paceline::kube
