#include "trainer/builtin/csv.h"

#include <limits>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "trainer/builtin/csv_header.h"
#include "trainer/builtin/data_file.h"
#include "trainer/builtin/test_support.h"

namespace paceline {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

const CsvColumns kColumns = {.categorical = {{"userId"}}, .numeric = {"year"}, .target = "rating"};
const std::string kClean = "userId,title,year,rating\n7,Up,2009,3.5\n-2,Heat,1995,4\n";
const CsvSamples kRatings = {.ids = {{7, -2}}, .numbers = {{2009, 1995}}, .targets = {3.5, 4}};

Bytes AsBytes(const std::string& text) { return {text.begin(), text.end()}; }

std::string Gzipped(const std::string& text) {
  const Bytes packed = Gzip(AsBytes(text));
  return {packed.begin(), packed.end()};
}

std::string With(const std::string& from, const std::string& to) {
  EXPECT_THAT(kClean, HasSubstr(from));
  return absl::StrReplaceAll(kClean, {{from, to}});
}

std::string AsUtf16(const std::string& ascii, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : ascii) bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

std::string CsvError(const std::string& file, const CsvColumns& columns = kColumns) {
  const absl::Status status = ParseCsv(AsBytes(file), columns).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << status << "\n" << file.substr(0, 200);
  return std::string(status.message());
}

TEST(Csv, ReadsEverySpellingLikeTheCleanFile) {
  const std::string spellings[] = {
      kClean,
      Gzipped(kClean),
      Gzipped(kClean.substr(0, 9)) + Gzipped(kClean.substr(9)),
      With(",", "\t"),
      With(",", ";"),
      With(",", " | "),
      "\xEF\xBB\xBF" + kClean,
      AsUtf16(With("\n", "\r\n"), false),
      Gzipped(AsUtf16(With(",", "\t"), true)),
      With("\n", "\r\n"),
      With("\n", "\r"),
      With("\n", "\n\n \t\n,,,\n\"\",\n"),
      With("\n", ",\n"),
      kClean.substr(0, kClean.size() - 1),
      "\n\nRatings; all of \"2016, by rating\n,,,\nrating,year\n" + kClean,
      std::string(kMaxHeaderLine - 1, '\n') + kClean,
      "sep=;\n" + With(",", ";"),
      With("Up", "\"Up, \"\"up\"\"\n\n1,and,2,3\""),
      With("Up", "\"Up\" (5\" disc)"),
      With("Up", "a;b|c\td;e|f\tg;h|i\tj"),
      With("Up", "caf\xE9"),
      With("Up", ""),
      With("title", "\"the\ntitle\""),
      With("title", "RATING"),
      With("3.5", " \" +35e-1\" "),
      With("7,", "+007.00\u00a0,"),
      With("userId,title,year", " USERID ,title,\" Year\""),
      "rating,,year,userId\n3.5,a,2009,7\n4,b,1995,-2\n",
      "userId,year,rating\n7,2009,3.5,\n-2,1995,4,\n",
      "# " + kClean,
      "#" + With(",", "\t"),
      "# Ratings\n# \"userId\",year,rating\n7,2009,3.5\n-2,1995,4\n",
      "# userId,title,year,rating\n" + kClean,
      "# userId year rating\n7.000e+00 2.009e+03 3.500e+00\n-2.000e+00 1.995e+03 4.000e+00\n",
      "userId,year,rating,,\n7,2009,3.5\n-2,1995,4,,\n",
  };
  for (const std::string& file : spellings) {
    const absl::StatusOr<CsvSamples> samples = ParseCsv(AsBytes(file), kColumns);
    ASSERT_TRUE(samples.ok()) << samples.status() << "\n" << file;
    EXPECT_EQ(*samples, kRatings) << file;
  }
}

TEST(Csv, TakesADecimalCommaOnlyWhenToldTo) {
  const std::string file = "userId;year;rating\n7,0;2009;3,5\n-2;1995;4\n";
  CsvColumns columns = kColumns;
  columns.decimal_comma = true;
  EXPECT_EQ(ParseCsv(AsBytes(file), columns).value(), kRatings);
  EXPECT_THAT(CsvError(file), HasSubstr("\"3,5\"; if that is a decimal comma, set "
                                        "spec.data.csv.decimalComma to true"));
  EXPECT_THAT(CsvError(kClean, columns), HasSubstr("decimalComma to false"));
}

int64_t IdOfCell(const std::string& cell, bool text = false) {
  return ParseCsv(AsBytes("id;y\n" + cell + ";1"), {{{"id", text}}, {}, "y"}).value().ids[0][0];
}

TEST(Csv, AnIdIsAWholeNumberOrElseTheHashOfItsText) {
  const auto id = [](const std::string& cell) { return IdOfCell(cell); };
  EXPECT_EQ(id("9223372036854775807"), std::numeric_limits<int64_t>::max());
  EXPECT_EQ(id("-9223372036854775808"), std::numeric_limits<int64_t>::min());
  // XXH3's published values.
  EXPECT_EQ(id(""), 0x2d06800538d394c2);
  EXPECT_EQ(id("abc"), 0x78af5f94892f3950);
  std::set<int64_t> ids;
  for (const char* text : {"7", "-7", "+-7", "7.", "7.5", "7,0", "7a", "7A", "9223372036854775807",
                           "9223372036854775808", "9223372036854775809"}) {
    EXPECT_TRUE(ids.insert(id(text)).second) << text;
  }
}

std::vector<int64_t> IdsOfCells(const std::vector<std::string>& cells, CsvColumns columns = {}) {
  if (columns.categorical.empty()) columns.categorical = {{"id"}};
  columns.target = "y";
  std::string file = "id;y\n";
  for (const std::string& cell : cells) file += cell + ";1\n";
  return ParseCsv(AsBytes(file), columns).value().ids[0];
}

TEST(Csv, AWholeNumberWithAnExponentIsThatNumber) {
  EXPECT_THAT(IdsOfCells({"7.000000000000000000e+00", "1e+05", "1E+05", "-1.2e+07", "1.2345678E7",
                          "0.000000000000000000e+00", "7.e+00", "70e-1", "1e5", "1.23457e+11",
                          "9.007199254740991000e+15", "1.234567890120000000E+11"}),
              ElementsAre(7, 100'000, 100'000, -12'000'000, 12'345'678, 0, 7, 7, 100'000,
                          123'457'000'000, 9'007'199'254'740'991, 123'456'789'012));
  EXPECT_THAT(IdsOfCells({"1,2e+07"}, {.decimal_comma = true}), ElementsAre(12'000'000));
  for (const char* text : {"7.5e+00", "1e-05", "e5", "1e+", "1e+05x"}) {
    EXPECT_EQ(IdOfCell(text), IdOfCell(text, /*text=*/true)) << text;
  }
  EXPECT_NE(IdOfCell("1e+05", /*text=*/true), 100'000);
}

TEST(Csv, HexadecimalCodesThatLookLikeExponentsStayApart) {
  const std::vector<std::string> codes = {"0e12", "0e34", "12e4", "99e99", "a3f0"};
  EXPECT_EQ(IdsOfCells(codes), IdsOfCells(codes, {.categorical = {{"id", /*text=*/true}}}));
}

TEST(Csv, RefusesAnIdThatWasRoundedWhenItWasSaved) {
  for (const std::string id : {"1.23457E+11", "9.007199254740992000e+15", "-1e+17", "1e+999"}) {
    EXPECT_THAT(CsvError(With("7,", id + ",")),
                StartsWith("line 2, column 1 (userId): \"" + id + "\" may have lost digits; save"));
  }
}

TEST(Csv, ACategoryHasOneIdInEveryUnicodeForm) {
  const std::pair<std::string, std::string> forms[] = {{"Caf\u00e9", "Cafe\u0301"},
                                                       {"\ud55c", "\u1112\u1161\u11ab"},
                                                       {"\u1ec7", "e\u0302\u0323"},
                                                       {"\u00c5", "\u212b"}};
  for (const auto& [composed, other] : forms) {
    const int64_t id = IdsOfCells({composed}, {.reader_version = 1})[0];
    EXPECT_THAT(IdsOfCells({composed, other}), ElementsAre(id, id)) << composed;
    EXPECT_EQ(IdOfCell(other, /*text=*/true), id) << composed;
  }
  EXPECT_NE(IdOfCell("m\u00b2"), IdOfCell("m2"));
  EXPECT_NE(IdOfCell("Caf\u00e9"), IdOfCell("Cafe"));
}

TEST(Csv, AColumnIsFoundInEveryUnicodeForm) {
  CsvColumns columns = kColumns;
  columns.numeric = {"ann\u00e9e"};
  EXPECT_EQ(ParseCsv(AsBytes(With("year", "anne\u0301e")), columns).value(), kRatings);
}

// Row n, on line n + 1, has the id n and the rating 1. Its two other cells are `notes`, if given.
std::string ThousandRows(const std::string& separator, const std::map<int, std::string>& notes) {
  std::string file = "userId,title,tag,rating\n";
  for (int row = 1; row <= 1000; ++row) {
    file += absl::StrCat(row, ",", notes.contains(row) ? notes.at(row) : "a,b", ",1\n");
  }
  return absl::StrReplaceAll(file, {{",", separator}});
}

const CsvColumns kIdAndRating = {.categorical = {{"userId"}}, .target = "rating"};

TEST(Csv, ReadsEveryRowOfATsvThatQuotesNothing) {
  std::vector<int64_t> all(1000);
  std::iota(all.begin(), all.end(), 1);
  const std::map<int, std::string> stray_quotes[] = {
      {{10, "\"Big,b"}, {900, "12\",b"}},      {{10, "\"Big,b"}, {11, "12\",b"}},
      {{10, "\"Big,b"}, {900, "a,12\""}},      {{10, "\"Big,b"}, {900, "12\" disc,b"}},
      {{10, "\",b"}, {900, "\",b"}},           {{10, "\"Big,b"}},
      {{10, "\"Big,12\""}, {11, "\"a\",\"\""}}};
  for (const auto& notes : stray_quotes) {
    const auto samples = ParseCsv(AsBytes(ThousandRows("\t", notes) + "\n"), kIdAndRating);
    ASSERT_TRUE(samples.ok()) << samples.status();
    EXPECT_EQ(samples->ids[0], all);
  }
}

TEST(Csv, StrayQuotesInATsvHideNoOtherError) {
  const std::string file = ThousandRows("\t", {{10, "\"Big,b"}, {900, "12\",b"}});
  EXPECT_THAT(
      CsvError(absl::StrReplaceAll(file, {{"\n500\ta\tb\t1", "\n500\ta\tb\tx"}}), kIdAndRating),
      StartsWith("line 501, column 4 (rating): expected a number"));
}

TEST(Csv, AStrayQuoteInATsvChangesNoOtherCellsId) {
  const std::string file = "id\ty\n\"Big\t1\n\"a \"\"b\"\"\"\t1\n12\"\t1\n";
  EXPECT_EQ(ParseCsv(AsBytes(file), {{{"id"}}, {}, "y"}).value().ids[0],
            IdsOfCells({R"("""Big")", R"(a "b")", R"(12")"}));
}

TEST(Csv, ElsewhereNamesBothQuotesThatWouldSwallowRows) {
  const std::string files[] = {
      ThousandRows(",", {{10, "\"Big,b"}, {900, "12\",b"}}),
      ThousandRows(";", {{10, "\"Big,b"}, {900, "a,12\""}}),
      ThousandRows("|", {{10, "a,\"Big"}, {900, "12\",b"}}),
      ThousandRows("\t", {{10, "\"Big,b"}, {500, "short"}, {900, "12\",b"}}),
  };
  for (const std::string& file : files) {
    EXPECT_THAT(CsvError(file, kIdAndRating),
                StartsWith("the quotes on lines 11 and 901 make one cell of what look like 891 "
                           "rows; write a quote that is text twice"));
  }
}

TEST(Csv, AQuotedCellOfSeveralLinesIsStillOneCell) {
  for (const std::string separator : {",", "\t"}) {
    for (const char* note : {"\"a\nb\",c", "\"a,b\",c", "a,\"Good, but\nlong, slow, dull\"",
                             "\"a\n1,b,c,2\n3,d,e,4\nf\",g"}) {
      const auto samples = ParseCsv(AsBytes(ThousandRows(separator, {{10, note}})), kIdAndRating);
      ASSERT_TRUE(samples.ok()) << samples.status();
      EXPECT_EQ(samples->size(), 1000) << note;
    }
  }
  const std::string last = "userId,rating,review\n1,4,\"Good\nbut, oh, long\"\n2,3,\"a\n\"\n";
  EXPECT_EQ(ParseCsv(AsBytes(last), kIdAndRating).value().size(), 2);
}

TEST(Csv, AJobOfTheFirstReaderKeepsItsSamplesAndIds) {
  const CsvColumns first = {.reader_version = 1};
  EXPECT_THAT(IdsOfCells({"1e+05", "1e5"}, first),
              ElementsAre(IdOfCell("1e+05", /*text=*/true), IdOfCell("1e5", /*text=*/true)));
  EXPECT_NE(IdsOfCells({"Cafe\u0301"}, first), IdsOfCells({"Caf\u00e9"}, first));

  CsvColumns columns = kIdAndRating;
  columns.reader_version = 1;
  const std::string file = ThousandRows("\t", {{10, "\"Big,b"}, {900, "12\",b"}});
  EXPECT_EQ(ParseCsv(AsBytes(file), columns).value().size(), 110);
}

TEST(Csv, AQuotedCategoryIsItsText) {
  EXPECT_EQ(IdOfCell(R"("a,""b""")"), IdOfCell(R"(a,"b")"));
  EXPECT_EQ(IdOfCell("\"a\r\nb\""), IdOfCell("\"a\nb\""));
  EXPECT_NE(IdOfCell("\"a\nb\""), IdOfCell("ab"));
}

TEST(Csv, TextAmongMostlyWholeNumbersNeedsAColumnOfText) {
  const std::string totals = kClean + "Total,,4004,7.5\n";
  EXPECT_EQ(CsvError(totals),
            "line 4, column 1 (userId): expected a whole number, as in most rows, found \"Total\"; "
            "if it is a category, set spec.model.recommender.embeddings[0].text to true");
  EXPECT_TRUE(ParseCsv(AsBytes(totals + "a,,1,2\n"), kColumns).ok());
  EXPECT_TRUE(ParseCsv(AsBytes(totals), {{{"userId", true}}, {}, "rating"}).ok());
  EXPECT_NE(IdOfCell("007", /*text=*/true), IdOfCell("7", /*text=*/true));
}

TEST(Csv, SaysWhatIsWrongAndWhere) {
  const std::pair<std::string, std::string> cases[] = {
      {With("3.5", "good"), "line 2, column 4 (rating): expected a number, found \"good\""},
      {With("1995", ""), "line 3, column 3 (year): expected a number, found nothing"},
      {"Title\r\n\r\n" + With("Heat,1995", "\"a\nb\",19 95"), "line 6, column 3 (year): expected"},
      {With("3.5", "NaN"), "line 2, column 4 (rating): \"NaN\" is not finite"},
      {With("3.5", "-inf"), "line 2, column 4 (rating): \"-inf\" is not finite"},
      {With("3.5", "1e39"), "line 2, column 4 (rating): \"1e39\" is not finite"},
      {With("7,", "caf\xE9,"), "line 2, column 1 (userId): \"caf\\xe9\" is not UTF-8"},
      {With("Heat,", ""), "line 3 has 3 cells, but the header has 4"},
      {With("Up", "Up,1"), "line 2 has 5 cells, but the header has 4; put quotes around"},
      {"title,userId,year,rating,note\na,1,2,3,\nb,1,2,3,4,\n", "line 3 has 6 cells"},
      {With("Heat", "\"Heat"), "line 3, column 2: a quote is never closed"},
      {With("Up", "\"Up") + "1,\"b\",2,3\n",
       "line 2, column 2: a quote is closed only in the middle of a cell on line 4"},
      {"Ratings, 2016\n" + With("year", "yr"),
       R"(has no column "year"; line 2 has "userId", "title", "yr", "rating")"},
      {"Ratings, 2016\na;b;c\n1;2;3\n", R"(has no column "userId"; line 2 has "a", "b", "c")"},
      {With(",", " "), R"(has no column "userId"; line 1 has "userId title year rating", and no)"},
      {With("title", "rating"), "line 1: columns 2 and 4 are both called \"rating\""},
      {With("title,year", "YEAR,Year"), "line 1: columns 2 and 3 are both called \"year\""},
      {"userId,year,rating\n,,\n", "has no rows under its header"},
      {"", "is empty"},
      {std::string(kMaxHeaderLine, '\n') + kClean, "has no header in its first 100 lines"},
      {AsUtf16(kClean, false).substr(2), "line 1 has a NUL byte"},
      {AsUtf16(kClean, false) + "x", "the text starts as UTF-16 but is not"},
      {kClean + std::string(kMaxCsvColumns, ','), "line 4, column 16385: over the limit of 16384"},
      {Gzipped(kClean) + "x", "trailing bytes after the gzip stream"},
      {Gzipped(kClean + std::string(kGzipAllowanceBytes, '\n')), "packed more than 100 to 1"},
  };
  for (const auto& [file, error] : cases) EXPECT_THAT(CsvError(file), StartsWith(error));
}

TEST(Csv, RefusesEveryCutOfAGzippedFile) {
  const std::string whole = Gzipped(kClean);
  for (size_t size = 2; size < whole.size(); ++size) {
    EXPECT_THAT(CsvError(whole.substr(0, size)), StartsWith("truncated")) << size;
  }
}

TEST(Csv, RefusesATargetThatIsAlsoAnInput) {
  EXPECT_THAT(CsvError(kClean, {.categorical = {{"Rating"}}, .target = "rating"}),
              StartsWith("the target \"rating\" is also an input"));
}

}  // namespace
}  // namespace paceline
