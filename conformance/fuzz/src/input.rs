//! Choices made from a fuzzer's bytes.

/// The bytes that are left. Past their end every choice is 0, so 0 should be the ordinary one.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// At most so many.
    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(count.min(self.0.len()));
        taken
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, bytes) = ([0; N], self.bytes(N));
        array[..bytes.len()].copy_from_slice(bytes);
        array
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn short(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub fn int(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    pub fn long(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// True once in sixteen, so that random input mostly makes sense and gets far.
    pub fn rarely(&mut self) -> bool {
        self.byte() >= 240
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(if limit <= 256 { self.byte().into() } else { self.short() }) % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the usual values, and now and then an extreme or arbitrary one.
    pub fn mostly(&mut self, usual: &[u32]) -> u32 {
        match self.byte() {
            255 => self.int(),
            odd @ 250.. => [0, 1 << 16, i32::MAX as u32, 1 << 31, u32::MAX][usize::from(odd - 250)],
            choice => usual[usize::from(choice) % usual.len()],
        }
    }
}
