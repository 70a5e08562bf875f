#include <nlohmann/json.hpp>

#include "io/http/server.h"

namespace paceline {

HttpResponse JsonError(int status, std::string_view message) {
  const nlohmann::json body = {{"error", message}};
  return {.status = status,
          .body = body.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                            nlohmann::json::error_handler_t::replace)};
}

}  // namespace paceline
