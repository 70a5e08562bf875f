#include "operator/kube/credentials.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace paceline::kube {
namespace {

class KubeconfigTest : public testing::Test {
 protected:
  KubeconfigTest() { std::filesystem::create_directories(folder_); }
  ~KubeconfigTest() override { std::filesystem::remove_all(folder_); }

  std::string Write(const char* name, const std::string& text) const {
    std::ofstream(folder_ / name) << text;
    return folder_ / name;
  }

  std::string WithUser(const std::string& user) const {
    return Write("config", R"(
current-context: work
contexts:
- {name: play, context: {cluster: other}}
- {name: work, context: {cluster: main, user: me, namespace: team}}
clusters:
- {name: main, cluster: {server: "https://main:6443", certificate-authority-data: UEVN}}
users:
- name: me
  user: )" + user);
  }

  std::filesystem::path folder_ = testing::TempDir() + "kubeconfig-" + std::to_string(getpid());
};

TEST_F(KubeconfigTest, FollowsTheCurrentContextToFilesBesideIt) {
  Write("token", "first\n");
  const std::string path = WithUser("{tokenFile: token, token: stale}");
  const Credentials credentials = *LoadCredentials(path);
  EXPECT_EQ(credentials.server,
            (HttpClient::Options{.url = "https://main:6443", .authority = "PEM"}));
  EXPECT_EQ(credentials.token, "first");
  EXPECT_EQ(credentials.home, "team");
  Write("token", "second");
  EXPECT_EQ(LoadCredentials(path)->token, "second");
}

TEST_F(KubeconfigTest, OfSeveralFilesTheFirstWins) {
  const std::string first = Write("first", "users: [{name: me, user: {token: mine}}]");
  setenv("KUBECONFIG", ("/no/such/file:" + first + ":" + WithUser("{token: theirs}")).c_str(), 1);
  EXPECT_EQ(LoadCredentials("")->token, "mine");
  unsetenv("KUBECONFIG");
}

TEST_F(KubeconfigTest, RunsAnExecPluginWithItsArgumentsAndTheCluster) {
  std::filesystem::permissions(Write("plugin", R"(#!/bin/sh
case $KUBERNETES_EXEC_INFO in *'"server":"https://main:6443"'*) ;; *) exit 1 ;; esac
echo '{"apiVersion": "v", "kind": "ExecCredential",
       "status": {"token": "'"$1-$2-$WHO"'", "expirationTimestamp": "1970-01-01T00:01:00Z"}}')"),
                               std::filesystem::perms::owner_all);
  const Credentials credentials = *LoadCredentials(WithUser(R"(
    exec: {command: ./plugin, args: [$HOME, 7], env: [{name: WHO, value: me}], apiVersion: v,
           provideClusterInfo: true})"));
  EXPECT_EQ(credentials.token, "$HOME-7-me");
  EXPECT_EQ(credentials.expires, absl::FromUnixSeconds(60));
}

TEST_F(KubeconfigTest, TakesAnotherContextThanTheCurrentOne) {
  EXPECT_THAT(LoadCredentials(WithUser("{}"), "play").status().ToString(),
              testing::HasSubstr("no cluster called \"other\""));
}

TEST_F(KubeconfigTest, NamesWhatItCannotUse) {
  const auto problem = [](const std::string& path) {
    return LoadCredentials(path).status().ToString();
  };
  EXPECT_THAT(problem(WithUser("{auth-provider: {name: gcp}}")),
              testing::HasSubstr("`auth-provider` is not supported"));
  EXPECT_THAT(problem(WithUser("{exec: {command: ./no, apiVersion: v, installHint: Get it}}")),
              testing::HasSubstr("No such file or directory. Get it"));
  EXPECT_THAT(problem(WithUser("{exec: {command: 'false', apiVersion: v}}")),
              testing::HasSubstr("false exited with status 1"));
  EXPECT_THAT(problem(WithUser("{exec: {command: echo, args: [secret], apiVersion: v}}")),
              testing::AllOf(testing::HasSubstr("printed no ExecCredential"),
                             testing::Not(testing::HasSubstr("secret"))));
  EXPECT_THAT(problem(WithUser("{client-key-data: '?'}")), testing::HasSubstr("is not base64"));
  EXPECT_THAT(problem(WithUser("{tokenFile: missing}")), testing::HasSubstr("missing"));
  EXPECT_THAT(problem(Write("a", "")), testing::HasSubstr("current-context is not set"));
  EXPECT_THAT(problem(Write("b", "current-context: x")),
              testing::HasSubstr("no context called \"x\""));
  EXPECT_THAT(problem(Write("proxied", R"(
current-context: a
contexts: [{name: a, context: {cluster: b}}]
clusters: [{name: b, cluster: {server: "https://b", proxy-url: "http://proxy"}}])")),
              testing::HasSubstr("`proxy-url` is not supported"));
  EXPECT_THAT(problem(Write("c", "a: [")), testing::HasSubstr("/c:"));
}

}  // namespace
}  // namespace paceline::kube
