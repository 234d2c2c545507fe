// The PDF report of a visit. `report` is a `ReportContent`; see retina_api/pdf/rendering.py for `options`.
#let report = json(bytes(sys.inputs.content))
#let options = json(bytes(sys.inputs.options))

#let muted-colour = rgb("#566173")
#let rule = 0.5pt + rgb("#aab3c0")
#let warning-colour = rgb("#fdf3dc")
#let outcome-colour = (
  urgent: rgb("#9c2a00"), refer: rgb("#b83c00"), refer_ungradable: rgb("#b83c00"),
  review: rgb("#8a6100"), retake: rgb("#8a6100"), no_referral: rgb("#0072b2"),
).at(report.style, default: muted-colour)

#set document(title: "Retinal screening report")
#set text(font: options.fonts, size: 9.5pt, fill: rgb("#1b2430"), lang: "en")
#set par(spacing: 0.9em)
#set page(paper: options.paper, margin: (x: 15mm, top: 14mm, bottom: 20mm), footer: context {
  set text(7pt, muted-colour)
  [#report.footer #h(1fr) Page #counter(page).display("1 of 1", both: true)]
})
#set table(stroke: (x, y) => (bottom: rule), inset: (x: 0pt, y: 4.5pt), column-gutter: 0pt)
#show heading: set text(11pt)
// Allow line breaks inside a long id or URL, which would otherwise overflow the page.
#show regex("[\p{Latin}\p{Cyrillic}\p{Greek}!-~]{30,}"): match => match.text.clusters().map(box).join()

#let render-warning(message) = block(width: 100%, fill: warning-colour, inset: 5pt, spacing: 5pt, message)

// Render exactly one page. Content that is too tall is scaled down, never clipped.
#let render-page(body) = page(layout(size => {
  let page-content = block(width: size.width, {
    set align(left)
    grid(
      columns: (1fr, auto), column-gutter: 1em, align: bottom,
      text(15pt, strong[Retinal screening report]), text(muted-colour, report.visit_title),
    )
    block(width: 100%, stroke: (bottom: rule), inset: (bottom: 7pt), grid(
      columns: (auto, 1fr), gutter: 0.7em, align: (left + horizon, left),
      text(muted-colour)[Patient], text(12pt, strong(report.patient_id)),
      text(muted-colour)[Clinic], report.clinic,
    ))
    if options.has_missing_glyphs {
      render-warning[Characters that the report's fonts lack are printed as Unicode code points, in the form \[U+…\].]
    }
    body
  })
  let factor = calc.min(1, size.height / measure(page-content).height)
  place(top + center, scale(factor * 100%, reflow: true, page-content))
}))

#let render-preview(panel) = layout(size => {
  let preview = if panel.image_id != none { options.previews.at(panel.image_id, default: none) }
  if preview == none {
    let message = if panel.image_id == none [No picture] else [The picture cannot be shown]
    rect(width: 100%, height: size.width / 3, stroke: rule, align(center + horizon, text(muted-colour, message)))
  } else {
    // Typst has no base64 decoder, but its SVG reader embeds the JPEG data unchanged.
    let svg = (
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 1 1'><image width='1' height='1' "
        + "href='data:image/jpeg;base64," + preview + "'/></svg>"
    )
    image(bytes(svg), format: "svg", width: size.width, alt: panel.title)
  }
})

#let render-panel(panel, is-compact: false) = {
  heading(level: 2, panel.title)
  render-preview(panel)
  set text(if is-compact { 7.5pt } else { 9pt })
  block(above: 6pt, text(muted-colour, panel.caption))
  panel.advice.map(render-warning).join()
  if is-compact {
    panel.findings.map(((label, value)) => [#text(muted-colour, label): #value]).join(linebreak())
  } else {
    table(columns: (1fr, 1fr), ..panel.findings.map(((label, value)) => (text(muted-colour, label), value)).flatten())
  }
}

#render-page({
  grid(
    columns: (auto, 1fr), gutter: 0.7em,
    ..report.patient_details.map(((label, value)) => (text(muted-colour, label), value)).flatten(),
  )
  report.alerts.map(alert => render-warning(strong(alert))).join()
  block(width: 100%, inset: 10pt, fill: outcome-colour.lighten(90%), stroke: (left: 4pt + outcome-colour), {
    block(text(14pt, outcome-colour, strong(report.headline)))
    report.reasons.map(par).join()
    par(text(8.5pt, muted-colour, report.review_status))
  })
  grid(columns: (1fr, 1fr), column-gutter: 7mm, ..report.eyes.map(render-panel))
})

#let appendix = {
  if report.additional_images != () {
    heading[Other pictures of this visit]
    grid(columns: (1fr,) * 4, column-gutter: 4mm, ..report.additional_images.map(render-panel.with(is-compact: true)))
    if report.omitted_image_count > 0 { par[And #report.omitted_image_count more in the online report.] }
  }
  if report.measurements != () {
    heading[Vessels, in the pictures on page 1]
    table(columns: (1fr,) * 3, table.header([], strong[Right eye], strong[Left eye]), ..report.measurements.flatten())
  }
  for (title, entries) in (("Reviews, newest first", report.reviews), ("Referrals, newest first", report.referrals)) {
    if entries != () {
      heading(title)
      entries.map(par).join()
    }
  }
}
#if appendix != none { render-page(appendix) }
