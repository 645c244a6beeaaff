#include "text/grammar/formats.h"

#include <fmt/core.h>

namespace quire::grammar {
namespace {

std::string date() {
  const std::string year = R"(([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string multiple_of_four = "(0[48]|[2468][048]|[13579][26])";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  return fmt::format(R"(({0}-{1}|(\d\d{2}|{2}00)-02-29))", year, day, multiple_of_four);
}

std::string time_of_day() { return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))"; }

std::string duration() {
  const std::string time = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  return fmt::format(R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({0})?|{0}|\d+W))", time);
}

std::string ipv6() {
  const std::string group = R"([\da-fA-F]{1,4})";
  const auto up_to = [&](int count) {
    return count == 0 ? "" : fmt::format("({0}(:{0}){{0,{1}}})?", group, count - 1);
  };
  std::string regex = fmt::format("{0}(:{0}){{7}}", group);
  for (int before = 0; before <= 7; ++before) regex += "|" + up_to(before) + "::" + up_to(7 - before);
  return regex;
}

std::string uri(bool may_be_relative) {
  const auto with = [](std::string_view more) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}-]|%[\da-fA-F]{{2}}))", more);
  };
  const std::string path = "(/" + with(":@") + "*)*";
  const std::string rooted =
      fmt::format(R"(//({}*@)?{}*(:\d*)?{}|/({}+{})?)", with(":"), with(""), path, with(":@"), path);
  std::string start = fmt::format(R"([a-zA-Z][a-zA-Z\d+.-]*:({}|{}+{})?)", rooted, with(":@"), path);
  if (may_be_relative) start += fmt::format("|({}|{}+{})?", rooted, with("@"), path);
  return fmt::format(R"(({0})(\?{1}*)?(#{1}*)?)", start, with(":@/?"));
}

}  // namespace

std::optional<std::string> format_regex(std::string_view name) {
  const std::string label = R"([a-zA-Z\d]+(-[a-zA-Z\d]+)*)";
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (name == "date") return date();
  if (name == "time") return time_of_day();
  if (name == "date-time") return date() + "T" + time_of_day();
  if (name == "duration") return duration();
  if (name == "email" || name == "idn-email") return fmt::format(R"([\w%+-]+(\.[\w%+-]+)*@{0}(\.{0})+)", label);
  if (name == "hostname" || name == "idn-hostname") return fmt::format(R"({0}(\.{0})*)", label);
  if (name == "ipv4") return fmt::format(R"({0}(\.{0}){{3}})", octet);
  if (name == "ipv6") return ipv6();
  if (name == "uri" || name == "iri") return uri(false);
  if (name == "uri-reference" || name == "iri-reference") return uri(true);
  if (name == "uri-template") return R"(([\w.~!$&()*+,;=:/?#@-]|%[\da-fA-F]{2}|\{[+#./;?&]?\w+\*?(,\w+\*?)*\})*)";
  if (name == "uuid") return R"([\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12})";
  if (name == "json-pointer") return pointer;
  if (name == "relative-json-pointer") return R"((0|[1-9]\d*)(#|)" + pointer + ")";
  return {};
}

}  // namespace quire::grammar
