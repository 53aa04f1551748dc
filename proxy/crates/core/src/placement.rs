//! Weighted rendezvous hashing. Each node draws a number for a key, and the highest `weight / -ln(draw)`
//! owns it. So a node that joins takes keys from all others, and no key moves between those.

use std::collections::BTreeMap;

pub struct Placement {
    /// Among nodes of one weight the highest draw wins, so only that one needs a logarithm.
    groups: Vec<(f64, Vec<(u64, usize)>)>,
}

fn draw(key: u64, seed: u64) -> u64 {
    let fold = |one: u64, other: u64| {
        let product = u128::from(one) * u128::from(other);
        (product >> 64) as u64 ^ product as u64
    };
    fold(fold(key ^ seed, 0x9e37_79b9_7f4a_7c15), 0xd6e8_feb8_6659_fd93)
}

impl Placement {
    /// Each node's address and weight.
    pub fn new<'a>(nodes: impl IntoIterator<Item = (&'a str, u64)>) -> Self {
        let mut groups = BTreeMap::<u64, Vec<_>>::new();
        for (number, (address, weight)) in nodes.into_iter().enumerate() {
            groups.entry(weight).or_default().push((crate::key_hash(address.as_bytes()), number));
        }
        Self { groups: groups.into_iter().map(|(weight, nodes)| (weight as f64, nodes)).collect() }
    }

    /// The node's position among those given.
    pub fn owner(&self, key: u64) -> usize {
        let best = |(weight, nodes): &(f64, Vec<(u64, usize)>)| {
            let (drawn, number) =
                nodes.iter().map(|&(seed, number)| (draw(key, seed), number)).max_by_key(|it| it.0)?;
            Some((weight / -(((drawn >> 12) as f64 + 0.5) / (1u64 << 52) as f64).ln(), number))
        };
        self.groups
            .iter()
            .filter_map(best)
            .max_by(|one, other| one.0.total_cmp(&other.0))
            .map_or(0, |it| it.1)
    }
}

#[test]
fn shares_follow_weights_and_a_new_node_takes_only_its_own() {
    let nodes = [("a:1", 10), ("b:1", 10), ("c:1", 40), ("d:1", 20)];
    let (before, after) = (Placement::new(nodes[..3].iter().copied()), Placement::new(nodes));
    let mut owned = [0u32; 4];
    for key in (0..80_000u32).map(|number| crate::key_hash(&number.to_le_bytes())) {
        owned[after.owner(key)] += 1;
        assert!([before.owner(key), 3].contains(&after.owner(key)));
    }
    assert!(
        owned.iter().zip(nodes).all(|(&count, (_, weight))| count.abs_diff(weight as u32 * 1000) < 500),
        "{owned:?}"
    );
}
