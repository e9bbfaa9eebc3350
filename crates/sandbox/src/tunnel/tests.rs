use std::net::Ipv4Addr;

use tokio::io::DuplexStream;
use tokio::net::TcpStream;

use super::*;

/// Two ends: what connects to the address comes out of the receiver.
async fn pair() -> (SocketAddr, mpsc::UnboundedReceiver<DuplexStream>) {
    let end = |first_id| {
        let (sender, sent) = mpsc::unbounded_channel();
        (Tunnels::new(first_id, move |id, packet| drop(sender.send((id, packet)))), sent)
    };
    let ((near, from_near), (far, from_far)) = (end(0), end(1));
    let (arrive, arrivals) = mpsc::unbounded_channel();
    for (tunnels, mut packets) in [(near.clone(), from_far), (far, from_near)] {
        let arrive = arrive.clone();
        tokio::spawn(async move {
            while let Some((id, packet)) = packets.recv().await {
                if let Some((tunnel, _)) = tunnels.receive(id, packet) {
                    let (ours, theirs) = tokio::io::duplex(PACKET_BYTES);
                    tokio::spawn(tunnel.carry(ours));
                    arrive.send(theirs).unwrap();
                }
            }
        });
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(near.forward(listener, None));
    (address, arrivals)
}

#[tokio::test]
async fn a_stalled_connection_holds_up_no_other_and_each_half_closes_alone() {
    let (address, mut arrivals) = pair().await;
    let mut stalled = TcpStream::connect(address).await.unwrap();
    let unread = arrivals.recv().await.unwrap();
    let flood = tokio::spawn(async move { tokio::io::copy(&mut tokio::io::repeat(1), &mut stalled).await });

    let mut client = TcpStream::connect(address).await.unwrap();
    let mut server = arrivals.recv().await.unwrap();
    let sent: Vec<u8> = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
    let (mut received, mut echoed) = (Vec::new(), Vec::new());
    tokio::join!(
        async {
            client.write_all(&sent).await.unwrap();
            client.shutdown().await.unwrap();
            client.read_to_end(&mut echoed).await.unwrap();
        },
        async move {
            server.read_to_end(&mut received).await.unwrap();
            server.write_all(&received).await.unwrap();
        }
    );
    assert!(echoed == sent && !flood.is_finished());
    drop(unread);
    assert!(flood.await.unwrap().is_err());
}

#[tokio::test]
async fn slots_are_given_back() {
    let (address, mut arrivals) = pair().await;
    for _ in 0..2 * MAX_TUNNELS {
        let mut client = TcpStream::connect(address).await.unwrap();
        arrivals.recv().await.unwrap().write_u8(7).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), 7);
    }
}

#[test]
fn a_sender_without_credit_is_cut_off() {
    let tunnels = Tunnels::new(1, |_, _| {});
    let (tunnel, _) = tunnels.receive(0, Packet::Open(None)).unwrap();
    for _ in 0..=WINDOW {
        assert!(!tunnel.closed.is_cancelled());
        tunnels.receive(0, Packet::Data(Bytes::from_static(b"x")));
    }
    assert!(tunnel.closed.is_cancelled());
}
