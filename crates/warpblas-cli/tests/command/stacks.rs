//! Stacks of matrices, against the definition of `numpy.matmul`.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use warpblas_npy::shape_text;

use super::*;

/// Every index of an array, with the last one running fastest.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |starts, &len| {
        starts.iter().flat_map(|start| (0..len).map(move |last| [start, &[last][..]].concat())).collect()
    })
}

fn reversed(values: &[usize]) -> Vec<usize> {
    values.iter().rev().copied().collect()
}

/// From 1 to 13, so that sums are exact and none is -0.
fn value(index: &[usize]) -> f64 {
    (index.iter().fold(1, |mixed, place| (mixed * 5 + place * 3 + 1) % 13) + 1) as f64
}

#[derive(Debug)]
struct Operand {
    stack: Vec<usize>,
    is_vector: bool,
    transposed: bool,
    is_fortran: bool,
}

impl Operand {
    /// Sizes or an index in the file, for those of the matrix that is multiplied. `depth` is which of them a vector has.
    fn stored(&self, stack: &[usize], [row, col]: [usize; 2], depth: usize) -> Vec<usize> {
        let matrix = if self.transposed { [col, row] } else { [row, col] };
        if self.is_vector { vec![[row, col][depth]] } else { [stack, &matrix].concat() }
    }

    fn file(&self, size: [usize; 2], depth: usize) -> Vec<u8> {
        let shape = self.stored(&self.stack, size, depth);
        let (order, values): (_, Vec<_>) = match self.is_fortran {
            true => ("True", indices(&reversed(&shape)).iter().map(|index| value(&reversed(index))).collect()),
            false => ("False", indices(&shape).iter().map(|index| value(index)).collect()),
        };
        npy_with(1, &dictionary("<f4", order, &shape_text(&shape)), &encode("<f4", &values))
    }

    fn at(&self, in_result: &[usize], place: [usize; 2], depth: usize) -> f64 {
        let own =
            in_result[in_result.len() - self.stack.len()..].iter().zip(&self.stack).map(|(index, len)| index % len);
        value(&self.stored(&Vec::from_iter(own), place, depth))
    }
}

/// One that can be broadcast to the end of `stack`.
fn operand(stack: [usize; 3]) -> impl Strategy<Value = Operand> {
    let is_one = vec(proptest::bool::weighted(0.3), 0..=3);
    (is_one, any::<[bool; 3]>()).prop_map(move |(is_one, [is_vector, transposed, is_fortran])| {
        let sizes = stack[3 - is_one.len()..].iter().zip(&is_one).map(|(&len, &is_one)| if is_one { 1 } else { len });
        Operand { stack: sizes.collect(), is_vector: is_vector && is_one.is_empty(), transposed, is_fortran }
    })
}

fn sizes() -> impl Strategy<Value = [usize; 3]> {
    proptest::array::uniform3(prop_oneof![1 => Just(0), 20 => 1..5usize])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn stacks_are_broadcast_in_any_order_of_storage(
        [a, b] in sizes().prop_flat_map(|stack| [operand(stack), operand(stack)]),
        [m, n, k] in sizes(),
        options in select(vec!["", "", "--memory 1MiB", "--device emu:sm90"]),
    ) {
        let rank = a.stack.len().max(b.stack.len());
        let [left, right] = [&a, &b].map(|operand| [vec![1; rank - operand.stack.len()], operand.stack.clone()].concat());
        let stack = Vec::from_iter(left.into_iter().zip(right).map(|(left, right)| if left == 1 { right } else { left }));
        let [m, n] = [(&a, m), (&b, n)].map(|(operand, len)| if operand.is_vector { 1 } else { len });
        let element = |index: &Vec<usize>| {
            let (member, [row, col]) = (&index[..rank], [index[rank], index[rank + 1]]);
            (0..k).fold(0.0, |sum, k| sum + a.at(member, [row, k], 1) * b.at(member, [k, col], 0))
        };
        let values = Vec::from_iter(indices(&[&stack[..], &[m, n]].concat()).iter().map(element));
        let sides = [(&a, m), (&b, n)].into_iter().filter(|(operand, _)| !operand.is_vector).map(|(_, len)| len);
        let shape = shape_text(&Vec::from_iter(stack.into_iter().chain(sides)));
        let flags = [(&a, "--transpose-a"), (&b, "--transpose-b")].map(|(operand, flag)| if operand.transposed { flag } else { "" });

        let folder = Folder::new();
        folder.put("a.npy", a.file([m, k], 1)).put("b.npy", b.file([k, n], 0));
        folder.gives(&format!("a.npy b.npy {} {options}", flags.join(" ")), "<f4", &shape, &values);
    }
}

#[test]
fn a_stack_is_refused_where_it_has_no_meaning() {
    let folder = Folder::new();
    folder.put("2.npy", npy("<f4", "(2, 1, 3)", &A)).put("3.npy", npy("<f4", "(3, 3, 0)", &[]));
    folder.refuses_operands("2.npy 3.npy", "3.npy is a (3,) stack of 3x0; the stacks' sizes, 2 and 3, must be equal");
    folder.refuses(&mut folder.command("matmul 2.npy b.npy -o c.mtx"), "holds one matrix, and the result is (2, 1, 2)");
    folder.refuses(&mut folder.command("solve 2.npy b.npy -o c.npy"), "solve takes one system");
    folder.put("long.npy", npy("<f4", "(1099511627776, 1, 0, 3)", &[]));
    folder.gives("long.npy 3.npy", "<f4", "(1099511627776, 3, 0, 0)", &[]);
}
