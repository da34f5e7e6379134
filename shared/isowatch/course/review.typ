// The layout of a chart review. review_pdf.py supplies the words.
#let review = json(bytes(sys.inputs.review))
#let (faint, rule, bad, warn) = ("#535f6e", "#c5ccd6", "#9c1414", "#6b4300").map(rgb)
#let marks = (pass: "✓", flag: "▲", not_checked: "?", not_applicable: "–")
#let mark(verdict) = text(
  marks.at(verdict, default: "?"),
  fill: (flag: bad, not_checked: warn).at(verdict, default: black),
)
#let badge(verdict) = [#mark(verdict)~#verdict.replace("_", "\u{a0}")]
// A name that runs from right to left must not reorder the ID beside it.
#let apart(words) = "\u{2068}" + words + "\u{2069}"
// Lets a word that is wider than its cell break.
#show regex("[[:graph:]]{24,}"): word => word.text.clusters().join("\u{200b}")

#set document(title: review.title, author: "isowatch " + review.version)
#set text(size: 8.5pt, font: (
  "DejaVu Sans", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Bengali",
  "Noto Sans Tamil", "Noto Sans Thai", "Noto Sans Khmer", "Noto Sans Ethiopic", "Unifont",
))
#set page(
  paper: "a4",
  margin: (x: 18mm, top: 24mm, bottom: 22mm),
  header: context if counter(page).get().first() > 1 [
    #apart(review.name) · #review.id #h(1fr) #review.title, #review.signed
  ],
  footer: context text(7pt, faint)[
    isowatch #review.version. A second check: it advises, and does not replace the review of a
    treatment. #h(1fr) Page #counter(page).display("1 of 1", both: true)
  ],
)
#set table(stroke: (_, _) => (bottom: 0.4pt + rule), inset: (x: 4pt, y: 4pt))
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading.where(level: 2): set text(10.5pt)

= #review.title
#text(14pt, apart(review.name)) #h(1em) #text(12pt, faint, review.id)

#table(
  columns: (auto, 1fr),
  ..review.facts.map(((name, words)) => (text(faint, name), words)).flatten(),
)

#block(width: 100%, inset: 8pt, radius: 2pt, fill: rgb("#eef2f7"))[
  *Signed by #apart(review.reviewer), #review.signed.*
  #if review.comment != "" [\ #review.comment]
]

#if review.warnings != () [
  == Unsettled when this was signed
  #list(marker: mark("flag"), ..review.warnings)
]

#if review.known != () [
  == Acknowledged findings
  #list(..review.known)
]

#if review.fractions != () [
  == Fractions since the last review
  #let notes(fraction) = {
    let concerns = fraction.checks.filter(c => c.verdict not in ("pass", "not_applicable"))
    let lines = concerns.map(c => [#mark(c.verdict) *#c.check* #c.reason #text(faint)[(#c.standing)]])
    let again = if fraction.again != "" { ([This fraction #fraction.again.],) } else { () }
    let none_yet = if fraction.checks == () { ([No check has run.],) } else { () }
    again + none_yet + lines + fraction.events
  }
  #table(
    columns: (auto, auto, 1fr, 1fr, auto, auto),
    table.header(
      ..("", "When", "Machine", "Plan", "MU delivered", "Checks").map(name => text(faint, name)),
    ),
    ..review.fractions.map(fraction => {
      let more = notes(fraction)
      let cells = (
        strong(fraction.name), fraction.at, fraction.machine, fraction.plan, fraction.mu,
        badge(fraction.verdict),
      )
      if more == () { return cells }
      cells.map(cell => table.cell(stroke: (bottom: none), cell)) + (
        table.cell(colspan: 6, inset: (top: 0pt, left: 14pt), stroke: (top: none), more.join([\ ])),
      )
    }).flatten(),
  )

  #let names = review.fractions.map(f => f.checks.map(c => c.check)).flatten().dedup().sorted()
  #if names != () [
    == Each check
    #table(
      columns: (auto,) + (1fr,) * names.len(),
      align: (left,) + (center,) * names.len(),
      table.header([], ..names.map(name => text(6.5pt, faint, name))),
      ..review.fractions.map(fraction => (
        fraction.name,
        names.map(name => [#fraction.checks.filter(c => c.check == name).map(c => mark(c.verdict)).join()]),
      )).flatten(),
    )
    #text(7pt, faint, marks.keys().map(badge).join(h(1.5em)))
  ]
]

#if review.trends != none [
  == Trends over the course
  #image(bytes(review.trends), format: "svg", width: review.trend_width * 1%, alt: review.trend_words)
]
