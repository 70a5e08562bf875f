// Early returns for absl::Status, which Abseil does not ship.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define PACELINE_JOIN_(a, b) a##b
#define PACELINE_JOIN(a, b) PACELINE_JOIN_(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define PACELINE_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  PACELINE_ASSIGN_OR_RETURN(PACELINE_JOIN(result_, __LINE__), target, expression)
