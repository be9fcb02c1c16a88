//! What an expression is, as far as its syntax tells.

use syn::{BinOp, Block, Expr, ExprIf, GenericArgument, PathArguments, ReturnType, Stmt, Type, UnOp};

/// How the names of functions that are called for their refusal begin.
const CHECKS: &[&str] = &["check", "require", "verify", "ensure", "validate", "refuse", "ok_or"];

/// The methods that take a condition as a closure.
pub const TAKE_CONDITIONS: &[&str] = &[
    "all",
    "any",
    "filter",
    "find",
    "is_err_and",
    "is_none_or",
    "is_ok_and",
    "is_some_and",
    "partition",
    "position",
    "retain",
    "rfind",
    "skip_while",
    "take_if",
    "take_while",
];

pub fn last_name(path: &syn::Path) -> String {
    path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

/// The name of the function or method that `expr` calls last.
fn callee(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Await(it) => callee(&it.base),
        Expr::MethodCall(it) => Some(it.method.to_string()),
        Expr::Call(syn::ExprCall { func, .. }) => match &**func {
            Expr::Path(it) => Some(last_name(&it.path)),
            _ => None,
        },
        _ => None,
    }
}

pub fn is_error(expr: &Expr) -> bool {
    callee(expr).is_some_and(|name| name == "Err")
}

pub fn is_check(expr: &Expr) -> bool {
    callee(expr).is_some_and(|name| CHECKS.iter().any(|start| name.starts_with(start)))
}

/// Whether `expr` is a call or an assignment. `drop(name)` only ends a borrow or a lock, so it is neither.
pub fn is_effect(expr: &Expr) -> bool {
    use BinOp::{AddAssign, BitAndAssign, BitOrAssign, BitXorAssign, DivAssign, MulAssign, SubAssign};
    match expr {
        Expr::Call(it) => {
            callee(expr).is_none_or(|name| name != "drop") || !matches!(it.args.first(), Some(Expr::Path(_)))
        }
        Expr::Binary(it) => matches!(
            it.op,
            AddAssign(_)
                | SubAssign(_)
                | MulAssign(_)
                | DivAssign(_)
                | BitAndAssign(_)
                | BitOrAssign(_)
                | BitXorAssign(_)
        ),
        _ => matches!(expr, Expr::MethodCall(_) | Expr::Assign(_) | Expr::Await(_) | Expr::Try(_)),
    }
}

/// Whether a function gives nothing but success or a refusal.
pub fn gives_verdict(output: &ReturnType) -> bool {
    let ReturnType::Type(_, output) = output else { return false };
    let Type::Path(output) = &**output else { return false };
    output.path.segments.last().is_some_and(|last| match &last.arguments {
        PathArguments::AngleBracketed(it) if last.ident == "Result" => {
            matches!(it.args.first(), Some(GenericArgument::Type(Type::Tuple(unit))) if unit.elems.is_empty())
        }
        arguments => arguments.is_none() && last.ident == "Ruling",
    })
}

/// Whether the last `if` of a chain has no `else`, so that every branch gives `()`.
pub fn is_open_ended(it: &ExprIf) -> bool {
    it.else_branch.as_ref().is_none_or(|(_, other)| matches!(&**other, Expr::If(next) if is_open_ended(next)))
}

/// The expressions that a block can end with.
pub fn ends_of_block(block: &Block) -> Vec<&Expr> {
    match block.stmts.last() {
        Some(Stmt::Expr(last, _)) => ends(last),
        _ => Vec::new(),
    }
}

pub fn ends(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Block(it) => ends_of_block(&it.block),
        Expr::Match(it) => it.arms.iter().flat_map(|arm| ends(&arm.body)).collect(),
        Expr::If(it) => {
            let others = it.else_branch.iter().flat_map(|(_, other)| ends(other));
            ends_of_block(&it.then_branch).into_iter().chain(others).collect()
        }
        _ => vec![expr],
    }
}

/// The parts of `a && b && c`.
pub fn operands(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Binary(it) if matches!(it.op, BinOp::And(_)) => [operands(&it.left), operands(&it.right)].concat(),
        _ => vec![expr],
    }
}

/// The value of a condition, if it follows from `planted!` being false.
pub fn constant(expr: &Expr) -> Option<bool> {
    match expr {
        Expr::Macro(it) if last_name(&it.mac.path) == "planted" => Some(false),
        Expr::Paren(it) => constant(&it.expr),
        Expr::Unary(it) if matches!(it.op, UnOp::Not(_)) => constant(&it.expr).map(|value| !value),
        Expr::Binary(it) if matches!(it.op, BinOp::And(_) | BinOp::Or(_)) => {
            let (decisive, sides) = (matches!(it.op, BinOp::Or(_)), [constant(&it.left), constant(&it.right)]);
            if sides.contains(&Some(decisive)) { Some(decisive) } else { sides[0].and(sides[1]) }
        }
        _ => None,
    }
}

/// Whether all that `expr` does is to log or to count.
pub fn only_logs(expr: &Expr) -> bool {
    let traces = |mac: &syn::Macro| mac.path.segments.first().is_some_and(|first| first.ident == "tracing");
    let block = |block: &Block| {
        let logs = |statement: &Stmt| match statement {
            Stmt::Macro(it) => traces(&it.mac),
            Stmt::Expr(it, _) => only_logs(it),
            _ => false,
        };
        !block.stmts.is_empty() && block.stmts.iter().all(logs)
    };
    match expr {
        Expr::Macro(it) => traces(&it.mac),
        Expr::Block(it) => block(&it.block),
        Expr::If(it) => block(&it.then_branch) && it.else_branch.iter().all(|(_, other)| only_logs(other)),
        Expr::MethodCall(it) => it.method == "inc" || it.method == "inc_by" || is_metric(&it.receiver),
        _ => false,
    }
}

fn is_metric(expr: &Expr) -> bool {
    match expr {
        Expr::Path(it) => it.path.is_ident("metrics"),
        Expr::Field(it) => matches!(&it.member, syn::Member::Named(name) if name == "metrics") || is_metric(&it.base),
        Expr::MethodCall(it) => it.method == "metrics" || is_metric(&it.receiver),
        _ => false,
    }
}
