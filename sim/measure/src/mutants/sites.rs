//! The places in a file that can be mutated.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::{Range, RangeInclusive},
};

use syn::{
    Attribute, Block, Expr, ReturnType, Signature, Stmt,
    spanned::Spanned,
    visit::{self, Visit},
};

use super::{
    mutant::{Kind, Mutant, hash},
    rewrite::Rewrite,
    syntax::{self, constant, ends, ends_of_block, is_check, is_error, only_logs},
};

/// The mutants of a file, in the order of its text, but for those of the `offline` functions.
pub fn find(file: &str, source: &str, offline: &BTreeSet<&str>) -> syn::Result<Vec<Mutant>> {
    let mut finder = Finder { offline, owner: None, function: None, sites: BTreeMap::new(), left_out: Vec::new() };
    finder.visit_file(&syn::parse_str(source)?);
    let (mut mutants, mut seen) = (Vec::new(), BTreeMap::<_, usize>::new());
    for ((start, end), Site { function, line, kind, rewrite }) in finder.sites {
        if finder.left_out.iter().any(|range| range.start <= start && end <= range.end) {
            continue;
        }
        let text = Vec::from_iter(source[start..end].split_whitespace()).join(" ");
        // rustfmt adds and removes spaces and commas as lines grow and shrink.
        let bare = text.replace([' ', ','], "");
        let nth = seen.entry((function.name.clone(), kind, bare.clone())).or_default();
        mutants.push(Mutant {
            id: hash(format!("{file} {} {kind} {bare} {nth}", function.name)),
            file: file.to_owned(),
            line,
            function: function.name,
            kind,
            text,
            range: start..end,
            rewrite,
            function_lines: function.lines,
        });
        *nth += 1;
    }
    Ok(mutants)
}

#[derive(Clone)]
struct Function {
    name: String,
    lines: RangeInclusive<usize>,
    /// Whether a `return` here gives `Result<()>`.
    gives_verdict: bool,
}

struct Site {
    function: Function,
    line: usize,
    kind: Kind,
    rewrite: Rewrite,
}

struct Finder<'a> {
    offline: &'a BTreeSet<&'a str>,
    /// The type or trait whose functions these are.
    owner: Option<String>,
    function: Option<Function>,
    sites: BTreeMap<(usize, usize), Site>,
    left_out: Vec<Range<usize>>,
}

fn is_conditional(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| attribute.path().is_ident("cfg"))
}

impl Finder<'_> {
    fn add(&mut self, expr: &Expr, kind: Kind, rewrite: Rewrite) {
        let (span, Some(function)) = (expr.span(), self.function.clone()) else { return };
        let Range { start, end } = span.byte_range();
        self.sites.entry((start, end)).or_insert(Site { function, line: span.start().line, kind, rewrite });
    }

    fn leave_out(&mut self, node: &impl Spanned) {
        self.left_out.push(node.span().byte_range());
    }

    fn function(&mut self, attributes: &[Attribute], signature: &Signature, body: &Block) {
        let name = signature.ident.to_string();
        if is_conditional(attributes) || signature.constness.is_some() || self.offline.contains(name.as_str()) {
            return;
        }
        let name = self.owner.iter().fold(name, |name, owner| format!("{owner}::{name}"));
        let lines = signature.ident.span().start().line..=body.brace_token.span.close().end().line;
        let gives_verdict = syntax::gives_verdict(&signature.output);
        let outer = self.function.replace(Function { name, lines, gives_verdict });
        self.visit_block(body);
        if gives_verdict {
            ends_of_block(body).into_iter().for_each(|end| self.verdict(end));
        } else if matches!(signature.output, ReturnType::Default) {
            self.unit_block(body);
        }
        self.function = outer;
    }

    /// Visits a closure or an async block, whose `return` is not the function's.
    fn apart(&mut self, visit: impl FnOnce(&mut Self)) {
        let inner = self.function.clone().map(|function| Function { gives_verdict: false, ..function });
        let outer = mem::replace(&mut self.function, inner);
        visit(self);
        self.function = outer;
    }

    fn condition(&mut self, condition: &Expr) {
        let mut parts = syntax::operands(condition);
        if !parts.iter().any(|part| matches!(part, Expr::Let(_))) {
            parts = vec![condition];
        }
        for part in parts.into_iter().filter(|part| constant(part).is_none()) {
            self.add(part, Kind::Condition, if let Expr::Let(_) = part { Rewrite::Mismatch } else { Rewrite::Negate });
        }
    }

    /// Takes an expression whose value is not used.
    fn statement(&mut self, expr: &Expr) {
        match expr {
            Expr::Try(it) if is_check(&it.expr) => self.add(&it.expr, Kind::Refusal, Rewrite::Waive),
            _ if syntax::is_effect(expr) && !only_logs(expr) => self.add(expr, Kind::Statement, Rewrite::Skip),
            _ => {}
        }
    }

    /// Takes an expression that ends a block of type `()`, which therefore needs no jump to be well typed.
    fn unit(&mut self, end: &Expr) {
        match end {
            Expr::Return(it) if it.expr.as_deref().is_some_and(is_error) => self.add(end, Kind::Refusal, Rewrite::Skip),
            Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => self.add(end, Kind::Statement, Rewrite::Skip),
            _ => self.statement(end),
        }
    }

    fn unit_block(&mut self, block: &Block) {
        ends_of_block(block).into_iter().for_each(|end| self.unit(end));
    }

    /// Takes an expression of type `Result<()>`.
    fn verdict(&mut self, expr: &Expr) {
        if is_error(expr) {
            self.add(expr, Kind::Refusal, Rewrite::Allow);
        } else if is_check(expr) {
            self.add(expr, Kind::Refusal, Rewrite::Waive);
        }
    }

    fn has_site(&self, expr: &Expr) -> bool {
        let Range { start, end } = expr.span().byte_range();
        self.sites.contains_key(&(start, end))
    }
}

impl Visit<'_> for Finder<'_> {
    fn visit_item(&mut self, item: &syn::Item) {
        let (attributes, owner) = match item {
            syn::Item::Fn(it) => return self.function(&it.attrs, &it.sig, &it.block),
            syn::Item::Mod(it) => (&it.attrs, None),
            syn::Item::Trait(it) => (&it.attrs, Some(it.ident.to_string())),
            syn::Item::Impl(it) => match &*it.self_ty {
                syn::Type::Path(owner) => (&it.attrs, Some(syntax::last_name(&owner.path))),
                _ => (&it.attrs, None),
            },
            _ => return,
        };
        if !is_conditional(attributes) {
            let outer = (mem::replace(&mut self.owner, owner), self.function.take());
            visit::visit_item(self, item);
            (self.owner, self.function) = outer;
        }
    }

    fn visit_impl_item_fn(&mut self, it: &syn::ImplItemFn) {
        self.function(&it.attrs, &it.sig, &it.block);
    }

    fn visit_trait_item_fn(&mut self, it: &syn::TraitItemFn) {
        it.default.iter().for_each(|body| self.function(&it.attrs, &it.sig, body));
    }

    fn visit_block(&mut self, block: &Block) {
        for (index, statement) in block.stmts.iter().enumerate() {
            match statement {
                Stmt::Expr(expr, Some(_)) => self.statement(expr),
                Stmt::Expr(expr, None) if index + 1 < block.stmts.len() => {
                    ends(expr).into_iter().for_each(|end| self.unit(end));
                }
                _ => {}
            }
        }
        visit::visit_block(self, block);
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        match &arm.guard {
            Some((_, guard)) if constant(guard) == Some(false) => self.leave_out(arm),
            Some((_, guard)) => self.condition(guard),
            None => {}
        }
        visit::visit_arm(self, arm);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Const(_) => return,
            Expr::Closure(_) | Expr::Async(_) => return self.apart(|finder| visit::visit_expr(finder, expr)),
            Expr::If(it) => {
                match constant(&it.cond) {
                    Some(false) => {
                        self.left_out.push(it.cond.span().byte_range().start..it.then_branch.span().byte_range().end)
                    }
                    Some(true) => it.else_branch.iter().for_each(|(_, other)| self.leave_out(other)),
                    None if only_logs(expr) => {}
                    None => self.condition(&it.cond),
                }
                if syntax::is_open_ended(it) {
                    self.unit_block(&it.then_branch);
                }
            }
            Expr::While(it) => {
                self.condition(&it.cond);
                self.unit_block(&it.body);
            }
            Expr::ForLoop(syn::ExprForLoop { body, .. }) | Expr::Loop(syn::ExprLoop { body, .. }) => {
                self.unit_block(body)
            }
            Expr::Return(it) if self.function.as_ref().is_some_and(|it| it.gives_verdict) && !self.has_site(expr) => {
                it.expr.iter().flat_map(|value| ends(value)).for_each(|end| self.verdict(end));
            }
            Expr::MethodCall(it) => match (it.method.to_string().as_str(), it.args.first()) {
                ("then_some", _) => self.condition(&it.receiver),
                ("then", Some(Expr::Closure(closure))) if closure.inputs.is_empty() => self.condition(&it.receiver),
                (name, Some(Expr::Closure(closure)))
                    if syntax::TAKE_CONDITIONS.contains(&name) && matches!(closure.output, ReturnType::Default) =>
                {
                    self.condition(&closure.body);
                }
                _ => {}
            },
            _ => {}
        }
        visit::visit_expr(self, expr);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(source: &str) -> Vec<String> {
        let mutants = find("a.rs", source, &BTreeSet::from(["restore"])).unwrap();
        mutants.iter().map(|mutant| format!("{}: {}", mutant.kind, mutant.text)).collect()
    }

    #[test]
    fn each_kind_is_found() {
        let source = "fn f() -> Result<()> {
            check_acl(a)?;
            save(b)?;
            if c && d { return Err(e); }
            if let Some(g) = h && g > 1 { n += 1; } else { m = 0 }
            let Some(i) = j.filter(|k| k.ok) else { return Err(l) };
            match o { P if q => Err(r), _ => require(s) }
        }";
        let expected = [
            "refusal: check_acl(a)",
            "statement: save(b)?",
            "condition: c && d",
            "refusal: return Err(e)",
            "condition: let Some(g) = h",
            "condition: g > 1",
            "statement: n += 1",
            "statement: m = 0",
            "condition: k.ok",
            "refusal: Err(l)",
            "condition: q",
            "refusal: Err(r)",
            "refusal: require(s)",
        ];
        assert_eq!(found(source), expected);
    }

    #[test]
    fn a_jump_that_the_types_need_stays() {
        let source = "fn f() -> Result<u8> {
            let Some(a) = b else { return Err(c) };
            let d = match e { F => return Err(g), _ => 1 };
            Err(h)
        }
        fn i() -> Result<()> { let j = || { return Err(k) }; Ok(()) }";
        assert_eq!(found(source), [""; 0]);
    }

    #[test]
    fn tests_plants_logs_constants_and_offline_code_are_left_out() {
        let source = r#"
            #[cfg(test)] mod tests { fn f() { a(); } }
            #[cfg(feature = "simulation")] fn g() { a(); }
            const fn h() { a(); }
            const I: u8 = if a { 1 } else { 2 };
            fn restore() { a(); }
            fn j() {
                if a && planted!("x") { a(); } else { kept(); }
                if !plants::planted!("x") { also_kept(); } else { a(); }
                match a { A if planted!("x") => a(), _ => {} }
                if a { tracing::info!("x"); hs.metrics.note(a); }
                self.commits.inc();
                drop(guard);
                if b || planted!("x") {}
            }"#;
        assert_eq!(found(source), ["statement: kept()", "statement: also_kept()", r#"condition: b || planted!("x")"#]);
    }

    #[test]
    fn an_id_outlasts_layout_and_other_edits_and_tells_twins_apart() {
        let ids = |source| Vec::from_iter(find("a.rs", source, &BTreeSet::new()).unwrap().into_iter().map(|it| it.id));
        let before = ids("impl T { fn f() { a(b).c(); a(b).c(); } fn g() { a(b).c(); } }");
        let after = ids("// é\nimpl T { fn f() { new(); a(\nb,\n)\n.c(); a(b).c(); } fn g() { a(b).c(); } }");
        assert_eq!(before, after[1..]);
        assert_eq!(BTreeSet::from_iter(before).len(), 3);
    }
}
